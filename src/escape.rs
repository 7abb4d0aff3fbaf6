//! Makes outside text safe to show, so that it cannot control a terminal or pose as our own lines.

use std::borrow::Cow;

/// Whether `c` could control a terminal, break a line, or reorder the text around it.
pub(crate) fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes as Rust does, for a person to read. The characters in `kept` stay as they are.
pub(crate) fn readable<'t>(text: &'t str, kept: &[char]) -> Cow<'t, str> {
    escape(text, |c| if kept.contains(&c) { c.into() } else { c.escape_default().to_string() })
}

/// Escapes as JSON does, and gives one line. JSON stays valid and keeps its meaning.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c| if c == '\t' { " ".into() } else { json_escape(c) })
}

pub(crate) fn json_escape(c: char) -> String {
    format!(r"\u{:04x}", u32::from(c))
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars().map(|c| if needs_escape(c) { spell(c) } else { c.into() }).collect()
}
