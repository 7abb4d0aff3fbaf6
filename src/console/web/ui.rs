//! HTML components and text formats that several pages use.

use std::{borrow::Cow, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use maud::{Markup, html};

use super::PageRequest;
use crate::{
    audit::{Outcome, format_duration},
    escape::printable,
};

/// Shown in place of a value that is missing.
pub(crate) const NO_VALUE: &str = "–";

pub(crate) fn alert(text: &str) -> Markup {
    html! { p.notice.bad role="alert" { (text) } }
}

pub(crate) fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// A colored label. `tone` is its CSS class: `good`, `warn`, `bad` or empty.
pub(crate) fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub(crate) fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// A card with a table, or with `empty_text` if there are no rows. A column whose title starts
/// with `#` holds numbers, and is aligned to the right.
pub(crate) fn table(columns: &[&str], rows: Markup, empty_text: &str) -> Markup {
    html! {
        div.card.scroll {
            @if rows.0.is_empty() { (empty(empty_text)) } @else {
                table {
                    thead { tr { @for column in columns {
                        th.number[column.starts_with('#')] scope="col" {
                            (column.trim_start_matches('#'))
                        }
                    } } }
                    tbody { (rows) }
                }
            }
        }
    }
}

/// A row of links. Each is given as its address, its text and whether it is the current one.
pub(crate) fn tabs<'a>(links: impl IntoIterator<Item = (String, &'a str, bool)>) -> Markup {
    html! { div.tabs { @for (href, name, is_current) in links {
        a href=(href) aria-current=[is_current.then_some("true")] { (name) }
    } } }
}

/// The checkbox that pauses the updates of the elements marked `data-live`.
pub(crate) fn live_switch(req: &PageRequest) -> Markup {
    html! { label.check { input #live type="checkbox" checked; (req.t("Live", "实时")) } }
}

pub(crate) fn indexing_notice(req: &PageRequest, is_complete: bool) -> Markup {
    html! { @if !is_complete {
        p.notice role="status" {
            (req.t(
                "The audit log is still being indexed, so some calls are missing.",
                "审计日志仍在建立索引，部分调用尚未显示。",
            ))
        }
    } }
}

pub(crate) fn outcome_name(req: &PageRequest, outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => req.t("OK", "成功"),
        Outcome::ToolError => req.t("Tool error", "工具报错"),
        Outcome::Error => req.t("Error", "错误"),
        Outcome::Denied => req.t("Denied", "已拒绝"),
        Outcome::Timeout => req.t("Timeout", "超时"),
        Outcome::Cancelled => req.t("Cancelled", "已取消"),
        Outcome::Interrupted => req.t("Interrupted", "已中断"),
        Outcome::Paused => req.t("Paused", "已暂停"),
        Outcome::Running => req.t("Running", "进行中"),
    }
}

pub(crate) fn outcome(req: &PageRequest, outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Ok => "good",
        Outcome::ToolError | Outcome::Error | Outcome::Timeout => "bad",
        Outcome::Denied | Outcome::Cancelled | Outcome::Interrupted => "warn",
        Outcome::Paused | Outcome::Running => "",
    };
    badge(tone, outcome_name(req, outcome))
}

/// Formats a time in the gateway's time zone, which the filters use too.
pub(crate) fn local_time(time: Timestamp, format: &str) -> String {
    TimeZone::system().to_datetime(time).strftime(format).to_string()
}

pub(crate) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (local_time(time, "%F %T")) } }
}

pub(crate) fn duration(time: Option<Duration>) -> String {
    time.map_or(NO_VALUE.into(), |time| format_duration(time.as_micros() as i64))
}

/// Formats a number with commas between the thousands.
pub(crate) fn count(number: impl itoa::Integer) -> String {
    let mut text = itoa::Buffer::new().format(number).to_owned();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// Shortens the name of a user from the identity provider by the provider's address. The `#` stays,
/// to distinguish them from a user with a token.
pub(crate) fn user_name(user: &str) -> Cow<'_, str> {
    printable(&user[user.find('#').unwrap_or_default()..])
}

/// The start of a text, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    let start = &line[..line.floor_char_boundary(240)];
    printable(start).into_owned() + if start.len() < line.len() { "…" } else { "" }
}

/// Indents JSON token by token, since parsing it would round numbers and merge repeated keys.
pub(crate) fn json(text: &str) -> Markup {
    const MAX_INDENT: usize = 24;
    let (mut out, mut depth, mut chars) = (String::new(), 0_usize, text.chars().peekable());
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(MAX_INDENT)));
    while let Some(c) = chars.next() {
        match c {
            '"' => {
                out.push(c);
                while let Some(c) = chars.next() {
                    out.push(c);
                    match c {
                        '\\' => out.extend(chars.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            '{' | '[' => {
                let end = chars.next_if(|next| matches!(next, '}' | ']'));
                depth += usize::from(end.is_none());
                out += &format!("{c}{}", end.map_or_else(|| new_line(depth), String::from));
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                out += &format!("{}{c}", new_line(depth));
            }
            ',' => out += &format!(",{}", new_line(depth)),
            ':' => out += ": ",
            c if c.is_whitespace() => {}
            c => out.push(c),
        }
    }
    html! { pre { (out) } }
}
