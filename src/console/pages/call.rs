//! The page that shows the audit record of one call.

use bytesize::ByteSize;
use maud::html;

use super::{PageResult, Section, UserRequest, layout, ui};
use crate::{audit::format_duration, escape::printable};

pub(crate) async fn page(req: UserRequest) -> PageResult {
    let id = req.field("id").parse().map_err(|_| req.not_found())?;
    req.console.update_index().await?;
    let call = req.console.index.call(id).await?.filter(|call| req.is_admin() || req.is_own(call));
    let call = call.ok_or_else(|| req.not_found())?;

    let size = |bytes: i64| ByteSize(bytes as u64).to_string();
    let facts = [
        (req.t("Time", "时间"), Some(ui::local_time(call.time, "%F %T%.3f"))),
        (req.t("Took", "耗时"), call.duration_us.map(format_duration)),
        (req.t("User", "用户"), Some(call.user)),
        (req.t("Host", "客户端"), Some(call.client)),
        (req.t("Project", "项目"), call.project),
        (req.t("Profile", "配置档"), call.profile),
        (req.t("Server", "服务器"), call.server),
        (req.t("Method", "方法"), Some(call.method)),
        (req.t("Sent", "发送"), Some(size(call.bytes_in))),
        (req.t("Received", "接收"), call.bytes_out.map(size)),
        (req.t("Trace", "追踪 ID"), call.trace_id),
        ("ID", Some(call.id.to_string())),
    ];
    let payloads =
        [(req.t("Arguments", "参数"), call.arguments), (req.t("Result", "结果"), call.result)];
    let content = html! {
        @if let Some(error) = &call.error { (ui::alert(error)) }
        div.card.padded { dl.facts.grid { @for (label, value) in facts {
            div { dt { (label) } dd { (printable(value.as_deref().unwrap_or(ui::NO_VALUE))) } }
        } } }
        div.columns { @for (title, json) in payloads {
            section.card.padded {
                h3 { (title) }
                @match json {
                    Some(json) => (ui::json(json.get())),
                    None => (ui::empty(req.t("Not on record.", "未记录。"))),
                }
            }
        } }
    };
    let section = if req.is_admin() { Section::Audit } else { Section::Access };
    let outcome = ui::outcome(&req, call.outcome);
    Ok(layout::page(&req, section, &printable(&call.tool), outcome, content))
}
