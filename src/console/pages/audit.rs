//! The pages that list the audit log's calls and events, newest first.

use std::sync::mpsc;

use maud::{Markup, html};

use super::{AdminRequest, PageResult, Section, UserRequest, filters, layout, ui};
use crate::{
    audit::{Filter, LoggedCall, format_duration, shorten_project},
    escape::printable,
};

const PAGE_SIZE: usize = 50;
const MAX_PROJECT_CHARS: usize = 24;

pub(crate) async fn all_calls(req: AdminRequest) -> PageResult {
    let content = calls(&req, filters::read(&req)?, false).await?;
    Ok(layout::page(&req, Section::Audit, req.t("Audit", "审计"), tabs(&req), content))
}

pub(crate) async fn own_calls(req: UserRequest) -> PageResult {
    let filter = req.own_calls_filter(filters::read(&req)?);
    let content = calls(&req, filter, true).await?;
    Ok(layout::page(&req, Section::Access, req.t("My calls", "我的调用"), html! {}, content))
}

pub(crate) fn tabs(req: &UserRequest) -> Markup {
    let names = req.t(["Calls", "Usage", "Events"], ["调用", "用量", "事件"]);
    let tab = |(page, name)| (req.link(page, &filters::FIELDS, &[]), name, page == req.page_name());
    ui::tabs(["audit", "usage", "events"].into_iter().zip(names).map(tab))
}

async fn calls(req: &UserRequest, filter: Filter, are_own: bool) -> PageResult<Markup> {
    let (is_complete, is_newest) = (req.console.update_index().await?, filter.before.is_none());
    let (mut calls, _) = req.console.index.page(filter, PAGE_SIZE as u32 + 1).await?;
    let last = (calls.len() > PAGE_SIZE).then(|| calls[PAGE_SIZE - 1].id.to_string());
    calls.truncate(PAGE_SIZE);
    let (own, left_out): (&[_], &[_]) =
        if are_own { (&[("user", req.user())], &["user"]) } else { (&[], &[]) };
    let export = req.link("calls.csv", &filters::FIELDS, own);
    Ok(html! {
        (filters::form(req, left_out, html! {}))
        div.row.pager {
            @if is_newest { (ui::live_switch(req)) }
            a.button href=(export) { (req.t("Export CSV", "导出 CSV")) }
        }
        div #calls data-live[is_newest] {
            (ui::indexing_notice(req, is_complete))
            (table(req, &calls))
            (pager(req, "before", last))
        }
    })
}

/// The end of a project's path, with all of it as a tooltip.
pub(crate) fn project(name: &str) -> Markup {
    html! { span title=(printable(name)) { (printable(&shorten_project(name, MAX_PROJECT_CHARS))) } }
}

/// The table of calls. It has columns for the host and the project only if some call has them.
pub(crate) fn table(req: &UserRequest, calls: &[LoggedCall]) -> Markup {
    let has_host = calls.iter().any(|call| !call.client.is_empty());
    let has_project = calls.iter().any(|call| call.project.is_some());
    let rows = html! { @for call in calls { tr {
        td { a id={ "call-" (call.id) } href={ "call?id=" (call.id) } { (ui::time(call.time)) } }
        td.short title=(call.user) { (ui::user_name(&call.user)) }
        @if has_host { td.short { (ui::excerpt(&call.client)) } }
        @if has_project { td.mono.short { (project(call.project.as_deref().unwrap_or(ui::NO_VALUE))) } }
        td.mono.short { (ui::excerpt(&call.tool)) }
        td { (ui::outcome(req, call.outcome)) }
        td.number { (call.duration_us.map_or(ui::NO_VALUE.into(), format_duration)) }
        td.mono.muted.rest { (ui::excerpt(call.arguments.as_ref().map_or("", |it| it.get()))) }
    } } };
    let columns = [
        req.t(&["Time", "User"][..], &["时间", "用户"]),
        if has_host { req.t(&["Host"], &["客户端"]) } else { &[] },
        if has_project { req.t(&["Project"], &["项目"]) } else { &[] },
        req.t(&["Tool", "Outcome", "#Took", "Arguments"], &["工具", "结果", "#耗时", "参数"]),
    ]
    .concat();
    ui::table(&columns, rows, req.t("No calls to show.", "没有可显示的调用。"))
}

pub(crate) async fn events(req: AdminRequest) -> PageResult {
    let mut filter = filters::read(&req)?;
    filter.until = req.field("older").parse().ok().or(filter.until);
    let (is_complete, (sender, receiver)) = (req.console.update_index().await?, mpsc::channel());
    let send = move |event| Ok(sender.send(event)?);
    req.console.index.events(filter, Some(PAGE_SIZE as u32), send).await?;
    let events: Vec<_> = receiver.into_iter().collect();
    let rows = html! { @for event in events.iter().rev() { tr {
        td { (ui::time(event.time)) }
        td.mono { (event.event) }
        td.short { (ui::user_name(event.user.as_deref().unwrap_or(ui::NO_VALUE))) }
        td.main.prose { (event.detail) }
    } } };
    let columns = req.t(["Time", "Event", "User", "Detail"], ["时间", "事件", "用户", "详情"]);
    let content = html! {
        (filters::form(&req, &["host", "project", "server", "tool", "outcome"], html! {}))
        @if req.non_empty("older").is_none() { div.row.pager { (ui::live_switch(&req)) } }
        div #events data-live {
            (ui::indexing_notice(&req, is_complete))
            (ui::table(&columns, rows, req.t("No events to show.", "没有可显示的事件。")))
            (pager(&req, "older", (events.len() == PAGE_SIZE).then(|| events[0].time.to_string())))
        }
    };
    Ok(layout::page(&req, Section::Audit, req.t("Audit", "审计"), tabs(&req), content))
}

/// Renders the links to the newest page and the next one. The next page's link has the value `last`
/// in the query field that `cursor` names.
fn pager(req: &UserRequest, cursor: &str, last: Option<String>) -> Markup {
    let page = req.page_name();
    html! { div.row.pager {
        @if req.non_empty(cursor).is_some() {
            a.button href=(req.link(page, &filters::FIELDS, &[])) { (req.t("Newest", "最新")) }
        }
        @if let Some(last) = last {
            a #older .button href=(req.link(page, &filters::FIELDS, &[(cursor, &last)])) {
                (req.t("Older", "更早"))
            }
        }
    } }
}
