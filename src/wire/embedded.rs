//! Finds the messages in a line that is not exactly one message, in time linear in its length.
//!
//! When a server prints text without a line break, the text is joined to the next message. But a
//! server that logs a message writes a very similar line. So each message is returned with its
//! [`Surroundings`], which tell how far it can be trusted.

use std::{ops::Range, sync::LazyLock};

use bytes::Bytes;
use regex::bytes::Regex;

use super::{Frame, JsonError, Message, Object, Scanner};

/// The limit on messages in one line, which bounds the time that a line takes.
const MAX_MESSAGES: usize = 1024;

/// What surrounds a message on its line, ordered from least to most trustworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Surroundings {
    /// Text that introduces the message, such as `sending: `. The line is probably a log entry.
    Label,
    /// Other text, such as `working...`.
    Text,
    /// Only other messages, white space, byte order marks and terminal codes.
    Nothing,
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern")
}

/// Returns the complete messages in `line`, in order.
pub(crate) fn embedded_messages(line: &Bytes) -> Vec<(Message, Surroundings)> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\{\s*"(?:jsonrpc|id|result|error|method|params)"\s*:"#));
    let (mut found, mut gaps) = (Vec::new(), Vec::<Range<usize>>::new());
    let (mut from, mut gap_start) = (0, 0);
    for _ in 0..MAX_MESSAGES {
        let Some(start) = START.find_at(line, from).map(|at| at.start()) else { break };
        match Scanner::new(&line.slice(start..)).value() {
            Ok(text) => {
                from = start + text.len();
                if let Ok(Frame::Single(message)) = Frame::parse(&text, usize::MAX) {
                    found.push((message, text));
                    gaps.push(gap_start..start);
                    gap_start = from;
                }
            }
            // If the message was truncated inside a string, the next message's `{"` has ended that
            // string. So the search resumes two bytes before the error.
            Err(JsonError::At(offset)) => from = start + offset.saturating_sub(2).max(1),
            Err(_) => break,
        }
    }
    if found.is_empty() {
        return Vec::new();
    }
    let before: Vec<_> = gaps.into_iter().map(|gap| surroundings(&line[gap])).collect();
    let is_bare = before.iter().all(|it| *it == Surroundings::Nothing)
        && surroundings(&line[gap_start..]) == Surroundings::Nothing;
    // A message that follows a logged message may be part of the log too.
    let mut trust = if is_bare { Surroundings::Nothing } else { Surroundings::Text };
    let trusts = before.into_iter().map(|before| {
        trust = trust.min(before);
        trust
    });
    // Other JSON in a log may have an `id` and a `result` too.
    let is_message =
        |text| is_bare || Object::scan(&mut Scanner::new(&text)).is_ok_and(|it| it.has("jsonrpc"));
    let found = found.into_iter().zip(trusts);
    found
        .filter_map(|((message, text), trust)| is_message(text).then_some((message, trust)))
        .collect()
}

/// Classifies the text that comes before a message.
fn surroundings(text: &[u8]) -> Surroundings {
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*\x07|\xef\xbb\xbf|[\x00-\x08]+")
    });
    let text = INVISIBLE.replace_all(text, b"");
    let is_followed_by_space = matches!(text.last(), Some(b' ' | b'\t'));
    match text.trim_ascii_end().last() {
        None => Surroundings::Nothing,
        Some(b'.' | b'!' | b'%') => Surroundings::Text,
        Some(last) if is_followed_by_space || b":=<>\"'`([,".contains(last) => Surroundings::Label,
        Some(_) => Surroundings::Text,
    }
}

/// Returns the numeric ids of everything in `line` that looks like a JSON-RPC reply, even if the
/// reply is not valid JSON.
pub(crate) fn reply_ids(line: &[u8]) -> impl Iterator<Item = u64> {
    /// Two patterns for each order of a reply's members. The first matches the end of the reply
    /// that has the id, and the second matches its other end.
    static ORDERS: LazyLock<[(Regex, Option<Regex>); 4]> = LazyLock::new(|| {
        let id = r#"\s*"id"\s*:\s*"?(\d+)"?\s*"#;
        let version = r#"\s*"jsonrpc"\s*:\s*"2\.0"\s*"#;
        let body = r#"\s*"(?:result|error)""#;
        let both = format!("(?:{version},{id}|{id},{version})");
        [
            (format!(r"\{{{both},{body}"), None),
            (format!(r",{both}\}}"), Some(format!(r"\{{{body}"))),
            (format!(r",{id}\}}"), Some(format!(r"\{{{version},{body}"))),
            (format!(r"\{{{id},{body}"), Some(format!(r",{version}\}}"))),
        ]
        .map(|(with_id, other)| (pattern(&with_id), other.as_deref().map(pattern)))
    });
    let has = move |text: &str| memchr::memmem::find(line, text.as_bytes()).is_some();
    let orders = if has(r#""jsonrpc""#) { &ORDERS[..] } else { &[] };
    // One end may belong to a logged request.
    let orders = orders.iter().filter(move |(_, other)| {
        other.as_ref().is_none_or(|other| other.is_match(line) && !has(r#""method""#))
    });
    let found = orders.flat_map(move |(with_id, _)| with_id.captures_iter(line));
    found.take(MAX_MESSAGES).filter_map(|groups| {
        str::from_utf8(groups.iter().flatten().last()?.as_bytes()).ok()?.parse().ok()
    })
}
