//! Splits valid JSON into tokens without copying it.

use std::borrow::Cow;

use crate::wire::closing_quote;

/// Returns the brackets, the strings with their quotes, the numbers and the literals. Commas and
/// colons are skipped.
pub(crate) fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    let is_gap = |byte: &u8| matches!(byte, b',' | b':' | ..=b' ');
    std::iter::from_fn(move || {
        json = &json[json.as_bytes().iter().position(|byte| !is_gap(byte))?..];
        let length = match json.as_bytes() {
            [b'{' | b'}' | b'[' | b']', ..] => 1,
            [b'"', rest @ ..] => closing_quote(rest).ok()? + 2,
            word => word.iter().take_while(|byte| !is_gap(byte) && !b"]}".contains(byte)).count(),
        };
        let token;
        (token, json) = json.split_at(length);
        Some(token)
    })
}

/// Returns the unescaped text of a token. It may stop after `enough` bytes.
pub(crate) fn text_of(token: &str, enough: usize) -> Cow<'_, str> {
    let Some(quoted) = token.strip_prefix('"') else { return token.into() };
    let mut rest = &quoted[..quoted.len() - 1];
    let mut text = String::new();
    while text.len() < enough {
        let near = &rest[..rest.ceil_char_boundary(enough - text.len())];
        match near.find('\\') {
            None if text.is_empty() => return near.into(),
            None => return (text + near).into(),
            Some(at) => {
                let (character, length) = unescape(&rest.as_bytes()[at..]);
                text.push_str(&rest[..at]);
                text.push(character);
                rest = &rest[at + length..];
            }
        }
    }
    text.into()
}

/// Returns the character that the escape at the start of `text` stands for, and the escape's
/// length.
fn unescape(text: &[u8]) -> (char, usize) {
    let character = match text[1] {
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let second = text[6..].strip_prefix(br"\u").map(code_unit);
            let decoded =
                char::decode_utf16([code_unit(&text[2..])].into_iter().chain(second)).next();
            let decoded = decoded.and_then(Result::ok).unwrap_or(char::REPLACEMENT_CHARACTER);
            return (decoded, 6 * decoded.len_utf16());
        }
        itself => itself.into(),
    };
    (character, 2)
}

fn code_unit(digits: &[u8]) -> u16 {
    let digits = digits.iter().take(4).filter_map(|&digit| char::from(digit).to_digit(16));
    digits.fold(0, |unit, digit| unit << 4 | digit as u16)
}
