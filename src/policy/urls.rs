//! Parses URLs in arguments strictly.

use url::Url;

/// Parses a web URL, if every parser would find the same host in it. Parsers disagree about
/// `user@`, backslashes, missing slashes and encoded hosts, so the host must be written in its
/// parsed form.
pub(crate) fn unambiguous(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let (scheme, rest) = text.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let host = url.host_str()?;
    let (written, port) = authority.split_at_checked(host.len())?;
    let is_port = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_digit());
    let is_plain = matches!(url.scheme(), "https" | "http" | "wss" | "ws")
        && scheme.eq_ignore_ascii_case(url.scheme())
        && written.eq_ignore_ascii_case(host)
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_[:]".contains(&byte))
        && (port.is_empty() || port.strip_prefix(':').is_some_and(is_port))
        && !text.bytes().any(|byte| byte.is_ascii_control());
    is_plain.then_some(url)
}
