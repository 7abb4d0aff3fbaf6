//! The pieces that several pages are made of.

use std::{borrow::Cow, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use maud::{Markup, html};

use super::browser::Browser;
use crate::audit::{Outcome, brief, printable};

pub const NOTHING: &str = "–";

pub fn alert(text: &str) -> Markup {
    html! { p.notice.bad role="alert" { (text) } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// `tone` is `good`, `warn`, `bad` or nothing.
pub fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// A card with a table, or with `otherwise` if it has no rows. A column that starts with `#` has
/// numbers.
pub fn table(columns: &[&str], rows: Markup, otherwise: &str) -> Markup {
    html! {
        div.card.scroll {
            @if rows.0.is_empty() { (empty(otherwise)) } @else {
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

/// Links side by side, each with whether it is the current one.
pub fn tabs<'a>(links: impl IntoIterator<Item = (String, &'a str, bool)>) -> Markup {
    html! { div.tabs { @for (href, name, is_current) in links {
        a href=(href) aria-current=[is_current.then_some("true")] { (name) }
    } } }
}

/// Lets the reader stop what is marked `data-live` from changing.
pub fn live_switch(b: &Browser) -> Markup {
    html! { label.check { input #live type="checkbox" checked; (b.t("Live", "实时")) } }
}

pub fn indexing_notice(b: &Browser, is_complete: bool) -> Markup {
    html! { @if !is_complete {
        p.notice role="status" {
            (b.t(
                "The audit log is still being indexed, so some calls are missing.",
                "审计日志仍在建立索引，部分调用尚未显示。",
            ))
        }
    } }
}

pub fn outcome_name(b: &Browser, outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => b.t("OK", "成功"),
        Outcome::ToolError => b.t("Tool error", "工具报错"),
        Outcome::Error => b.t("Error", "错误"),
        Outcome::Denied => b.t("Denied", "已拒绝"),
        Outcome::Timeout => b.t("Timeout", "超时"),
        Outcome::Cancelled => b.t("Cancelled", "已取消"),
        Outcome::Interrupted => b.t("Interrupted", "已中断"),
        Outcome::Paused => b.t("Paused", "已暂停"),
        Outcome::Running => b.t("Running", "进行中"),
    }
}

pub fn outcome(b: &Browser, outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Ok => "good",
        Outcome::ToolError | Outcome::Error | Outcome::Timeout => "bad",
        Outcome::Denied | Outcome::Cancelled | Outcome::Interrupted => "warn",
        Outcome::Paused | Outcome::Running => "",
    };
    badge(tone, outcome_name(b, outcome))
}

/// In the gateway's time zone, which is also that of the filters.
pub fn clock(time: Timestamp, format: &str) -> String {
    TimeZone::system().to_datetime(time).strftime(format).to_string()
}

pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (clock(time, "%F %T")) } }
}

pub fn duration(time: Option<Duration>) -> String {
    time.map_or(NOTHING.into(), |time| brief(time.as_micros() as i64))
}

/// With commas between the thousands.
pub fn count(number: impl itoa::Integer) -> String {
    let mut text = itoa::Buffer::new().format(number).to_owned();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// A user from the identity provider, without its address. The `#` tells them from a token's user.
pub fn person(user: &str) -> Cow<'_, str> {
    printable(&user[user.find('#').unwrap_or_default()..])
}

/// The start of a text, on one line.
pub fn excerpt(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    let start = &line[..line.floor_char_boundary(240)];
    printable(start).into_owned() + if start.len() < line.len() { "…" } else { "" }
}

/// A server's failure, without the lines that the overview shows apart.
pub fn without_stderr(error: &str) -> &str {
    error.split(". The end of its stderr:").next().unwrap_or_default()
}

/// Laid out token by token, since parsing it would round numbers and merge repeated keys.
pub fn json(text: &str) -> Markup {
    const DEEPEST: usize = 24;
    let (mut out, mut depth, mut chars) = (String::new(), 0_usize, text.chars().peekable());
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(DEEPEST)));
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
