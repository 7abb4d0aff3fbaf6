//! The usage page: calls summed by tool, server, user, host or project.

use maud::html;

use super::{AdminRequest, PageResult, Section, audit, filters, layout, ui};
use crate::audit::Dimension;

pub(crate) async fn page(req: AdminRequest) -> PageResult {
    let dimensions = [
        ("tool", Dimension::Tool, req.t("Tool", "工具")),
        ("server", Dimension::Server, req.t("Server", "服务器")),
        ("user", Dimension::User, req.t("User", "用户")),
        ("host", Dimension::Host, req.t("Host", "客户端")),
        ("project", Dimension::Project, req.t("Project", "项目")),
    ];
    let (by, dimension, title) =
        dimensions.into_iter().find(|it| it.0 == req.field("by")).unwrap_or(dimensions[0]);
    let is_complete = req.console.update_index().await?;
    let groups = req.console.index.stats(filters::read(&req)?, dimension).await?;

    let others: Vec<_> = filters::FIELDS.into_iter().filter(|&field| field != by).collect();
    let rows = html! { @for (name, stats) in &groups { tr {
        td.mono.short {
            @if name.is_empty() { (ui::NO_VALUE) } @else {
                a href=(req.link("audit", &others, &[(by, name)])) {
                    @if dimension == Dimension::Project { (audit::project(name)) }
                    @else { (ui::excerpt(name)) }
                }
            }
        }
        td.rest { progress max=(groups[0].1.calls) value=(stats.calls) aria-hidden="true" {} }
        td.number { (ui::count(stats.calls)) }
        td.number.error[stats.errors > 0] { (ui::count(stats.errors)) }
        td.number { (ui::duration(stats.percentile(0.5))) }
        td.number { (ui::duration(stats.percentile(0.95))) }
    } } };
    let choices = dimensions
        .map(|(it, _, name)| (req.link("usage", &filters::FIELDS, &[("by", it)]), name, it == by));
    let columns = [title, "", req.t("#Calls", "#调用"), req.t("#Errors", "#错误"), "#P50", "#P95"];
    let content = html! {
        (filters::form(&req, &[], ui::hidden("by", by)))
        div.row.pager { (ui::tabs(choices)) }
        (ui::indexing_notice(&req, is_complete))
        (ui::table(&columns, rows, req.t("No calls to show.", "没有可显示的调用。")))
    };
    Ok(layout::page(&req, Section::Audit, req.t("Audit", "审计"), audit::tabs(&req), content))
}
