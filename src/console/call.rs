//! All that is on record about one call.

use bytesize::ByteSize;
use maud::html;

use super::{
    browser::Page,
    frame::{self, Section},
    parts,
    visit::Visit,
};
use crate::audit::{Logged, brief, printable};

pub async fn page(v: &Visit<'_>) -> Page {
    let id = v.field("id").parse().map_err(|_| v.not_found())?;
    v.console.catch_up().await?;
    let own = v.own_calls();
    let is_own =
        |call: &Logged| own.user.as_ref() == Some(&call.user) && own.since <= Some(call.time);
    let call = v.console.index.call(id).await?.filter(|call| v.is_admin() || is_own(call));
    let call = call.ok_or_else(|| v.not_found())?;

    let size = |bytes: i64| ByteSize(bytes as u64).to_string();
    let facts = [
        (v.t("Time", "时间"), Some(parts::clock(call.time, "%F %T%.3f"))),
        (v.t("Took", "耗时"), call.duration_us.map(brief)),
        (v.t("User", "用户"), Some(call.user)),
        (v.t("Client", "客户端"), Some(call.client)),
        (v.t("Profile", "配置档"), call.profile),
        (v.t("Server", "服务器"), call.server),
        (v.t("Method", "方法"), Some(call.method)),
        (v.t("Sent", "发送"), Some(size(call.bytes_in))),
        (v.t("Received", "接收"), call.bytes_out.map(size)),
        (v.t("Trace", "追踪 ID"), call.trace_id),
        ("ID", Some(call.id.to_string())),
    ];
    let payloads =
        [(v.t("Arguments", "参数"), call.arguments), (v.t("Result", "结果"), call.result)];
    let content = html! {
        @if let Some(error) = &call.error { (parts::alert(error)) }
        div.card.padded { dl.facts.grid { @for (label, value) in facts {
            div { dt { (label) } dd { (printable(value.as_deref().unwrap_or(parts::NOTHING))) } }
        } } }
        div.columns { @for (title, json) in payloads {
            section.card.padded {
                h3 { (title) }
                @match json {
                    Some(json) => (parts::json(json.get())),
                    None => (parts::empty(v.t("Not on record.", "未记录。"))),
                }
            }
        } }
    };
    let section = if v.is_admin() { Section::Audit } else { Section::Access };
    Ok(frame::page(v, section, &printable(&call.tool), parts::outcome(v, call.outcome), content))
}
