//! The audit log's calls and events, newest first.

use std::sync::mpsc;

use maud::{Markup, html};

use super::{
    browser::{Fault, Page},
    filters::{self, FIELDS},
    frame::{self, Section},
    parts,
    visit::Visit,
};
use crate::audit::{Filter, Logged, brief};

const PAGE: usize = 50;

pub async fn all_calls(v: &Visit<'_>) -> Page {
    let content = calls(v, filters::read(v)?, false).await?;
    Ok(frame::page(v, Section::Audit, v.t("Audit", "审计"), tabs(v), content))
}

pub async fn own_calls(v: &Visit<'_>) -> Page {
    let (own, asked) = (v.own_calls(), filters::read(v)?);
    let filter = Filter { user: own.user, since: own.since.max(asked.since), ..asked };
    let content = calls(v, filter, true).await?;
    Ok(frame::page(v, Section::Access, v.t("My calls", "我的调用"), html! {}, content))
}

pub fn tabs(v: &Visit) -> Markup {
    let pages = ["audit", "usage", "events"]
        .into_iter()
        .zip(v.t(["Calls", "Usage", "Events"], ["调用", "用量", "事件"]));
    parts::tabs(pages.map(|(page, name)| (v.link(page, &FIELDS, &[]), name, page == v.request().1)))
}

async fn calls(v: &Visit<'_>, filter: Filter, are_own: bool) -> Result<Markup, Fault> {
    let (is_complete, is_newest) = (v.console.catch_up().await?, filter.before.is_none());
    let (mut calls, _) = v.console.index.page(filter, PAGE as u32 + 1).await?;
    let last = (calls.len() > PAGE).then(|| calls[PAGE - 1].id.to_string());
    calls.truncate(PAGE);
    let (own, left_out): (&[_], &[_]) =
        if are_own { (&[("user", v.user())], &["user"]) } else { (&[], &[]) };
    Ok(html! {
        (filters::form(v, left_out, html! {}))
        div.row.pager {
            @if is_newest { (parts::live_switch(v)) }
            a.button href=(v.link("calls.csv", &FIELDS, own)) { (v.t("Export CSV", "导出 CSV")) }
        }
        div #calls data-live[is_newest] {
            (parts::indexing_notice(v, is_complete))
            (table(v, &calls))
            (pager(v, "before", last))
        }
    })
}

pub fn table(v: &Visit, calls: &[Logged]) -> Markup {
    let rows = html! { @for call in calls { tr {
        td { a id={ "call-" (call.id) } href={ "call?id=" (call.id) } { (parts::time(call.time)) } }
        td.short title=(call.user) { (parts::person(&call.user)) }
        td.mono.short { (parts::excerpt(&call.tool)) }
        td { (parts::outcome(v, call.outcome)) }
        td.number { (call.duration_us.map_or(parts::NOTHING.into(), brief)) }
        td.mono.muted.rest { (parts::excerpt(call.arguments.as_ref().map_or("", |it| it.get()))) }
    } } };
    let columns = v.t(
        ["Time", "User", "Tool", "Outcome", "#Took", "Arguments"],
        ["时间", "用户", "工具", "结果", "#耗时", "参数"],
    );
    parts::table(&columns, rows, v.t("No calls to show.", "没有可显示的调用。"))
}

pub async fn events(v: &Visit<'_>) -> Page {
    let mut filter = filters::read(v)?;
    filter.until = v.field("older").parse().ok().or(filter.until);
    let (is_complete, (sender, receiver)) = (v.console.catch_up().await?, mpsc::channel());
    v.console.index.events(filter, Some(PAGE as u32), move |event| Ok(sender.send(event)?)).await?;
    let events: Vec<_> = receiver.into_iter().collect();
    let rows = html! { @for event in events.iter().rev() { tr {
        td { (parts::time(event.time)) }
        td.mono { (event.event) }
        td.short { (parts::person(event.user.as_deref().unwrap_or(parts::NOTHING))) }
        td.main.prose { (event.detail) }
    } } };
    let columns = v.t(["Time", "Event", "User", "Detail"], ["时间", "事件", "用户", "详情"]);
    let content = html! {
        (filters::form(v, &["server", "tool", "outcome"], html! {}))
        @if v.given("older").is_none() { div.row.pager { (parts::live_switch(v)) } }
        div #events data-live {
            (parts::indexing_notice(v, is_complete))
            (parts::table(&columns, rows, v.t("No events to show.", "没有可显示的事件。")))
            (pager(v, "older", (events.len() == PAGE).then(|| events[0].time.to_string())))
        }
    };
    Ok(frame::page(v, Section::Audit, v.t("Audit", "审计"), tabs(v), content))
}

/// The next page has `last` in its field `cursor`.
fn pager(v: &Visit, cursor: &str, last: Option<String>) -> Markup {
    let page = v.request().1;
    html! { div.row.pager {
        @if v.given(cursor).is_some() {
            a.button href=(v.link(page, &FIELDS, &[])) { (v.t("Newest", "最新")) }
        }
        @if let Some(last) = last {
            a #older .button href=(v.link(page, &FIELDS, &[(cursor, &last)])) {
                (v.t("Older", "更早"))
            }
        }
    } }
}
