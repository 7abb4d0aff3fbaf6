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

/// Ends early: once it has read `budget` bytes, or after the first `longest` bytes of a token.
pub struct Tokens<'a> {
    rest: &'a [u8],
    budget: usize,
    longest: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(json: &'a [u8], budget: usize, longest: usize) -> Self {
        Self { rest: json, budget, longest }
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

    fn near(&self, most: usize) -> &'a [u8] {
        &self.rest[..most.min(self.rest.len())]
    }

    fn word(&mut self) -> Cow<'a, str> {
        let end = self.near(self.longest).iter().position(|byte| b",]} \t".contains(byte));
        let word = self.take(end.unwrap_or(self.longest));
        self.text(word.into())
    }

    fn string(&mut self) -> Cow<'a, str> {
        let mut text = Cow::from(self.plain_run(self.longest));
        while text.len() < self.longest && self.take(1) == b"\\" {
            let text = text.to_mut();
            text.extend_from_slice(self.escape().encode_utf8(&mut [0; 4]).as_bytes());
            text.extend_from_slice(self.plain_run(self.longest.saturating_sub(text.len())));
        }
        self.text(text)
    }

    /// Up to the next quote or escape, but no more than `most` bytes.
    fn plain_run(&mut self, most: usize) -> &'a [u8] {
        let end = memchr::memchr2(b'"', b'\\', self.near(most));
        self.take(end.unwrap_or(most))
    }

    fn text(&mut self, token: Cow<'a, [u8]>) -> Cow<'a, str> {
        if token.len() >= self.longest {
            self.budget = 0;
        }
        // A token that was cut short may end within a character.
        match token {
            Cow::Borrowed(token) => String::from_utf8_lossy(token),
            Cow::Owned(token) => String::from_utf8(token)
                .unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into_owned())
                .into(),
        }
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
                return Some(Token::Word(self.word()));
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
