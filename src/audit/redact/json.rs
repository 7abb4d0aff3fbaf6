//! Copies the start of a JSON value without its secrets, and closes what that leaves open.

use super::{
    CAP, Redactor, shapes,
    tokens::{Token, Tokens},
};
use crate::{audit::text::ELLIPSIS, config::looks_secret, redact::Secrets};

/// Other programs read the journal, and refuse a line that nests much deeper.
const DEEPEST: usize = 64;

/// What is set aside for the marks of a cut, and the closing brackets.
const RESERVE: usize = DEEPEST + 32;

/// Masked values, escapes and white space make the input longer than what is kept of it.
const MOST_READ: usize = 4 * CAP;

pub fn is_shallow(json: &[u8]) -> bool {
    json.len() <= 2 * DEEPEST || memchr::memchr2_iter(b'{', b'[', json).nth(DEEPEST).is_none()
}

pub fn copy(redactor: &Redactor, json: &[u8], out: &mut Vec<u8>) {
    // Enough of a string is read to fill the copy and look past its end.
    let mut tokens = Tokens::new(json, MOST_READ, CAP + redactor.lookahead());
    let mut copier = Copier { redactor, limit: out.len() + CAP - RESERVE, out };
    if let Some(first) = tokens.next() {
        copier.value(first, &mut tokens, 0);
    }
}

struct Copier<'a> {
    redactor: &'a Redactor,
    out: &'a mut Vec<u8>,
    limit: usize,
}

/// Each method writes valid JSON, and returns whether that was all there is.
impl Copier<'_> {
    fn value(&mut self, first: Token, tokens: &mut Tokens, depth: usize) -> bool {
        match first {
            Token::Open { closer } if depth < DEEPEST => self.container(closer, tokens, depth + 1),
            Token::Word(word) if self.fits(&word) && self.redactor.is_clean(&word) => {
                self.out.extend(word.as_bytes());
                true
            }
            Token::String(text) | Token::Word(text) => self.string(&text),
            Token::Open { .. } | Token::Close => self.cut(),
        }
    }

    fn container(&mut self, closer: u8, tokens: &mut Tokens, depth: usize) -> bool {
        let is_object = closer == b'}';
        self.out.push(if is_object { b'{' } else { b'[' });
        let start = self.out.len();
        // As in `["--password", "…"]`, and `{"name": "Authorization", "value": "…"}`.
        let mut was_announced = false;
        let is_whole = loop {
            let mut token = tokens.next();
            if matches!(token, Some(Token::Close)) {
                break true;
            }
            if self.out.len() > start {
                self.out.push(b',');
            }
            let mut is_secret = was_announced;
            if is_object {
                let key = if let Some(Token::String(key)) = token { Some(key) } else { None };
                let is_whole = if let Some(key) = &key { self.string(key) } else { self.cut() };
                self.out.push(b':');
                is_secret = key.is_some_and(|key| {
                    is_secret_name(&key) || was_announced && key.eq_ignore_ascii_case("value")
                });
                token = tokens.next().filter(|_| is_whole);
            }
            let Some(token) = token.filter(|_| self.fits("")) else { break self.cut() };
            was_announced = matches!(&token, Token::String(text)
                if (is_object || text.starts_with('-')) && is_one_word(text) && is_secret_name(text));
            if is_secret {
                tokens.skip_value(&token);
                self.mark(Secrets::MASK);
            } else if !self.value(token, tokens, depth) {
                break false;
            }
        };
        self.out.push(closer);
        is_whole
    }

    fn string(&mut self, text: &str) -> bool {
        self.redactor.quote(text, self.limit, self.out)
    }

    fn cut(&mut self) -> bool {
        self.mark(ELLIPSIS);
        false
    }

    fn mark(&mut self, mark: &str) {
        self.out.extend([b"\"", mark.as_bytes(), b"\""].into_iter().flatten());
    }

    fn fits(&self, text: &str) -> bool {
        self.out.len() + text.len() < self.limit
    }
}

fn is_secret_name(name: &str) -> bool {
    shapes::needs_a_closer_look(name.as_bytes()) && looks_secret(name)
}

fn is_one_word(text: &str) -> bool {
    text.len() <= 64 && !text.contains([' ', '='])
}
