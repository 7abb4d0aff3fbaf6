//! Calls summed by tool, server or user.

use maud::html;

use super::{
    audit,
    browser::Page,
    filters::{self, FIELDS},
    frame::{self, Section},
    parts,
    visit::Visit,
};
use crate::audit::Dimension;

pub async fn page(v: &Visit<'_>) -> Page {
    let dimensions = [
        ("tool", Dimension::Tool, v.t("Tool", "工具")),
        ("server", Dimension::Server, v.t("Server", "服务器")),
        ("user", Dimension::User, v.t("User", "用户")),
    ];
    let (by, dimension, title) =
        dimensions.into_iter().find(|it| it.0 == v.field("by")).unwrap_or(dimensions[0]);
    let is_complete = v.console.catch_up().await?;
    let stats = v.console.index.stats(filters::read(v)?, dimension).await?;

    let others: Vec<_> = FIELDS.into_iter().filter(|&field| field != by).collect();
    let rows = html! { @for (name, tally) in &stats { tr {
        td.mono.short {
            @if name.is_empty() { (parts::NOTHING) } @else {
                a href=(v.link("audit", &others, &[(by, name)])) { (parts::excerpt(name)) }
            }
        }
        td.rest { progress max=(stats[0].1.calls) value=(tally.calls) aria-hidden="true" {} }
        td.number { (parts::count(tally.calls)) }
        td.number.error[tally.errors > 0] { (parts::count(tally.errors)) }
        td.number { (parts::duration(tally.percentile(0.5))) }
        td.number { (parts::duration(tally.percentile(0.95))) }
    } } };
    let choices =
        dimensions.map(|(it, _, name)| (v.link("usage", &FIELDS, &[("by", it)]), name, it == by));
    let columns = [title, "", v.t("#Calls", "#调用"), v.t("#Errors", "#错误"), "#P50", "#P95"];
    let content = html! {
        (filters::form(v, &[], parts::hidden("by", by)))
        div.row.pager { (parts::tabs(choices)) }
        (parts::indexing_notice(v, is_complete))
        (parts::table(&columns, rows, v.t("No calls to show.", "没有可显示的调用。")))
    };
    Ok(frame::page(v, Section::Audit, v.t("Audit", "审计"), audit::tabs(v), content))
}
