//! Formats text and durations for records.

use crate::escape::{json_escape, needs_escape};

/// Marks the place where text was truncated.
pub(crate) const ELLIPSIS: &str = "…";

/// Appends `text` as a JSON string. If `out` would grow past `limit` bytes, the text is truncated
/// and ends with an ellipsis. Pass `is_whole = false` for text that was already truncated. Returns
/// whether the complete text was written.
pub(crate) fn quote(text: &str, mut is_whole: bool, limit: usize, out: &mut Vec<u8>) -> bool {
    let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    out.push(b'"');
    // `fold` has no early exit, so the compiler can check many bytes at a time.
    if out.len() + text.len() <= limit && text.bytes().fold(true, |all, byte| all & is_plain(byte))
    {
        out.extend_from_slice(text.as_bytes());
    } else {
        let mut rest = text;
        while !rest.is_empty() {
            let room = limit.saturating_sub(out.len());
            let plain = rest.bytes().take(room).take_while(|&byte| is_plain(byte)).count();
            out.extend_from_slice(&rest.as_bytes()[..plain]);
            let mut after = rest[plain..].chars();
            let before = out.len();
            match after.next() {
                None => break,
                Some(c @ ('"' | '\\')) => out.extend([b'\\', c as u8]),
                Some('\n') => out.extend(br"\n"),
                Some('\t') => out.extend(br"\t"),
                Some(c) if needs_escape(c) => out.extend(json_escape(c).bytes()),
                Some(c) => out.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            if out.len() > limit {
                out.truncate(before);
                is_whole = false;
                break;
            }
            rest = after.as_str();
        }
    }
    if !is_whole {
        out.extend(ELLIPSIS.as_bytes());
    }
    out.push(b'"');
    is_whole
}

/// Formats a duration briefly, in µs, ms or s.
pub(crate) fn format_duration(micros: i64) -> String {
    match micros {
        ..1_000 => format!("{micros} µs"),
        1_000..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}
