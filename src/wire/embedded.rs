//! Finds the messages in a line that is not one message, in time linear in its length.
//!
//! A server that prints without a line break joins its text to the next message. But a server
//! that logs a message writes much the same line, so each find says how far it can be trusted.

use std::{ops::Range, sync::LazyLock};

use bytes::Bytes;
use regex::bytes::Regex;

use super::{
    Frame, Message,
    scan::{Invalid, Scanner},
};

/// No more messages than this are looked for in one line, so that no line takes long.
const MOST_MESSAGES: usize = 1024;

/// What surrounds a message on its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Surroundings {
    /// Text that introduces it, such as `sending: `. It is probably a part of a log.
    Label,
    /// Other text, such as `working...`.
    Text,
    /// Only other messages, white space, byte order marks and terminal codes.
    Nothing,
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern")
}

/// The whole messages in `line`, in order.
pub fn embedded_messages(line: &Bytes) -> Vec<(Message, Surroundings)> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\{\s*"(?:jsonrpc|id|result|error|method|params)"\s*:"#));
    let (mut found, mut gaps) = (Vec::new(), Vec::<Range<usize>>::new());
    let (mut from, mut gap_start) = (0, 0);
    for _ in 0..MOST_MESSAGES {
        let Some(start) = START.find_at(line, from).map(|at| at.start()) else { break };
        match Scanner::new(&line.slice(start..)).value() {
            Ok(text) => {
                from = start + text.len();
                if let Ok(Frame::Single(message)) = Frame::parse(&text, usize::MAX) {
                    found.push(message);
                    gaps.push(gap_start..start);
                    gap_start = from;
                }
            }
            // If it was cut off within a string, the next message's `{"` has ended that string.
            Err(Invalid::At(offset)) => from = start + offset.saturating_sub(2).max(1),
            Err(_) => break,
        }
    }
    if found.is_empty() {
        return Vec::new();
    }
    let before: Vec<_> = gaps.into_iter().map(|gap| surroundings(&line[gap])).collect();
    let is_bare = before.iter().all(|it| *it == Surroundings::Nothing)
        && surroundings(&line[gap_start..]) == Surroundings::Nothing;
    // What follows a logged message may be logged too.
    let mut trust = if is_bare { Surroundings::Nothing } else { Surroundings::Text };
    let trusts = before.into_iter().map(|before| {
        trust = trust.min(before);
        trust
    });
    found.into_iter().zip(trusts).collect()
}

/// What `text` is to a message that follows it.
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

/// The numeric ids of what look like replies in `line`, however damaged these are.
pub fn reply_ids(line: &[u8]) -> impl Iterator<Item = u64> {
    const ID: &str = r#""id"\s*:\s*"?(\d+)"?\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?"#;
    static LEADING: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r#"{ID},\s*"(?:result|error)""#)));
    static TRAILING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{ID}\}}")));
    let has = |text: &str| memchr::memmem::find(line, text.as_bytes()).is_some();
    // A logged request may end in its id as well.
    let may_trail = (has(r#""result""#) || has(r#""error""#)) && !has(r#""method""#);
    let trailing = TRAILING.captures_iter(if may_trail { line } else { &[] });
    let ids = LEADING.captures_iter(line).chain(trailing).take(MOST_MESSAGES);
    ids.filter_map(|id| str::from_utf8(&id[1]).ok()?.parse().ok())
}
