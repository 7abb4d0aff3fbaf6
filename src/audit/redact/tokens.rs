//! The first tokens of valid JSON, read without touching the rest.

use std::borrow::Cow;

pub enum Token<'a> {
    Open {
        closer: u8,
    },
    Close,
    /// Unescaped.
    String(Cow<'a, str>),
    /// A number, `true`, `false` or `null`.
    Word(Cow<'a, str>),
}

/// Ends early: once it has read `budget` bytes, with the first part of the token that it is in.
pub struct Tokens<'a> {
    rest: &'a [u8],
    budget: usize,
    /// How much more of that last token is read, so that a secret in it is seen whole.
    overrun: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(json: &'a [u8], budget: usize, overrun: usize) -> Self {
        Self { rest: json, budget, overrun }
    }

    /// Passes over the rest of the value that began with `first`.
    pub fn skip_value(&mut self, first: &Token) {
        let mut depth = usize::from(matches!(first, Token::Open { .. }));
        while depth > 0 {
            match self.next() {
                Some(Token::Open { .. }) => depth += 1,
                Some(Token::Close) => depth -= 1,
                Some(_) => {}
                None => return,
            }
        }
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(length.min(self.rest.len()));
        self.budget = self.budget.saturating_sub(length);
        taken
    }

    /// Up to the byte that `find_end` picks, but no more than `most` bytes.
    fn take_text(
        &mut self,
        most: usize,
        find_end: impl Fn(&[u8]) -> Option<usize>,
    ) -> Cow<'a, str> {
        let near = &self.rest[..most.min(self.rest.len())];
        let text = self.take(find_end(near).unwrap_or(near.len()));
        str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed)
    }

    fn string(&mut self) -> Cow<'a, str> {
        let most = self.budget + self.overrun;
        let quote_or_escape = |near: &[u8]| memchr::memchr2(b'"', b'\\', near);
        let mut text = self.take_text(most, quote_or_escape);
        while text.len() < most && self.take(1) == b"\\" {
            text.to_mut().push(self.escape());
            let plain = self.take_text(most.saturating_sub(text.len()), quote_or_escape);
            text.to_mut().push_str(&plain);
        }
        text
    }

    fn escape(&mut self) -> char {
        match self.take(1) {
            b"b" => '\x08',
            b"f" => '\x0c',
            b"n" => '\n',
            b"r" => '\r',
            b"t" => '\t',
            b"u" => {
                let first = code_unit(self.take(4));
                let second = self.rest.strip_prefix(br"\u").map(code_unit);
                let decoded = char::decode_utf16([first].into_iter().chain(second)).next();
                let decoded = decoded.and_then(Result::ok).unwrap_or(char::REPLACEMENT_CHARACTER);
                self.take(6 * (decoded.len_utf16() - 1));
                decoded
            }
            itself => itself.first().map_or('\\', |&byte| byte.into()),
        }
    }
}

fn code_unit(digits: &[u8]) -> u16 {
    let digits = digits.iter().take(4).filter_map(|&digit| char::from(digit).to_digit(16));
    digits.fold(0, |unit, digit| unit << 4 | digit as u16)
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        while self.budget > 0 {
            if matches!(self.rest.first()?, b'-' | b'0'..=b'9' | b'a'..=b'z') {
                let end = |near: &[u8]| near.iter().position(|byte| b",]} \t".contains(byte));
                return Some(Token::Word(self.take_text(self.budget + self.overrun, end)));
            }
            match self.take(1) {
                b"{" => return Some(Token::Open { closer: b'}' }),
                b"[" => return Some(Token::Open { closer: b']' }),
                b"}" | b"]" => return Some(Token::Close),
                b"\"" => return Some(Token::String(self.string())),
                _ => {}
            }
        }
        None
    }
}
