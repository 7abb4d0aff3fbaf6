//! A validating JSON scanner that finds where values end without building them.

use bytes::Bytes;

use super::string::closing_quote;

/// A parsed entry uses many times the memory of its text, so the number of entries is limited.
const MAX_MEMBERS: usize = 1 << 16;
const MAX_ITEMS: usize = 1 << 20;

/// The reason why a text is not accepted as JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("invalid UTF-8 at byte {0}")]
    Utf8(usize),
    #[error("invalid JSON at byte {0}")]
    At(usize),
    #[error("more than {0} entries in one object or array")]
    TooManyEntries(usize),
}

pub(crate) struct Scanner<'a> {
    source: &'a Bytes,
    at: usize,
    /// The closing bracket of each open container. This stack replaces recursion, so any depth is
    /// safe.
    closers: Vec<u8>,
    pub max_depth: usize,
    pub saw_line_break: bool,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(source: &'a Bytes) -> Self {
        Self { source, at: 0, closers: Vec::new(), max_depth: 0, saw_line_break: false }
    }

    /// Skips white space, and returns the next byte without consuming it.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.source.get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.saw_line_break = true,
                control => return Some(control),
            }
            self.at += 1;
        }
    }

    /// Consumes the next value, and returns its text.
    pub(crate) fn value(&mut self) -> Result<Bytes, JsonError> {
        self.with_text(Self::skip_value).map(|((), text)| text)
    }

    /// Runs `scan` on the next value, and returns its result together with the value's text.
    #[inline]
    pub(crate) fn with_text<T>(
        &mut self,
        scan: impl FnOnce(&mut Self) -> Result<T, JsonError>,
    ) -> Result<(T, Bytes), JsonError> {
        self.peek();
        let start = self.at;
        Ok((scan(self)?, self.source.slice(start..self.at)))
    }

    /// Scans an object. `member` is called with each key, still quoted, and must consume its value.
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.container(*b"{}", MAX_MEMBERS, |scanner| {
            let key = scanner.key()?;
            member(scanner, key)
        })
    }

    /// Scans an array. `item` is called before each item, and must consume it.
    pub(crate) fn array<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, JsonError>,
    ) -> Result<Vec<T>, JsonError> {
        let mut items = Vec::new();
        self.container(*b"[]", MAX_ITEMS, |scanner| item(scanner).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// Returns the next value, and steps into any array that has items. The source must be valid
    /// JSON.
    pub(crate) fn next_leaf(&mut self) -> Option<Bytes> {
        loop {
            let (byte, start) = (self.peek()?, self.at);
            if !matches!(byte, b'[' | b']' | b',') {
                return self.value().ok();
            }
            self.at += 1;
            if byte == b'[' && self.eat(b']') {
                return Some(self.source.slice(start..self.at));
            }
        }
    }

    /// Checks that only white space is left.
    pub(crate) fn end(&mut self) -> Result<(), JsonError> {
        self.peek().map_or(Ok(()), |_| Err(self.invalid()))
    }

    /// Returns a part of the source as `Bytes`, without copying it.
    pub(crate) fn slice_of(&self, part: &[u8]) -> Bytes {
        self.source.slice_ref(part)
    }

    fn container(
        &mut self,
        [opener, closer]: [u8; 2],
        max: usize,
        mut entry: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.expect(opener)?;
        self.open(closer);
        if self.peek() != Some(closer) {
            for count in 1.. {
                entry(self)?;
                if !self.eat(b',') {
                    break;
                } else if count == max {
                    return Err(JsonError::TooManyEntries(max));
                }
            }
        }
        self.closers.pop();
        self.expect(closer)
    }

    fn skip_value(&mut self) -> Result<(), JsonError> {
        let outer = self.closers.len();
        loop {
            match self.peek() {
                Some(b'"') => self.skip_string()?,
                Some(opener @ (b'{' | b'[')) => {
                    let closer = if opener == b'{' { b'}' } else { b']' };
                    self.at += 1;
                    self.open(closer);
                    if self.peek() != Some(closer) {
                        self.begin_entry(closer)?;
                        continue;
                    }
                }
                Some(b't') => self.skip_word(b"true")?,
                Some(b'f') => self.skip_word(b"false")?,
                Some(b'n') => self.skip_word(b"null")?,
                _ => self.skip_number()?,
            }
            loop {
                let Some(&closer) = self.closers[outer..].last() else { return Ok(()) };
                if self.eat(b',') {
                    self.begin_entry(closer)?;
                    break;
                }
                self.expect(closer)?;
                self.closers.pop();
            }
        }
    }

    #[inline]
    fn open(&mut self, closer: u8) {
        self.closers.push(closer);
        self.max_depth = self.max_depth.max(self.closers.len());
    }

    #[inline]
    fn begin_entry(&mut self, closer: u8) -> Result<(), JsonError> {
        if closer == b'}' { self.key().map(drop) } else { Ok(()) }
    }

    #[inline]
    fn key(&mut self) -> Result<&'a [u8], JsonError> {
        if self.peek() != Some(b'"') {
            return Err(self.invalid());
        }
        let start = self.at;
        self.skip_string()?;
        let key = &self.source[start..self.at];
        self.expect(b':')?;
        Ok(key)
    }

    #[inline]
    fn skip_string(&mut self) -> Result<(), JsonError> {
        let start = self.at + 1;
        let end = closing_quote(&self.source[start..]).map_err(|at| JsonError::At(start + at))?;
        self.at = start + end + 1;
        Ok(())
    }

    fn skip_number(&mut self) -> Result<(), JsonError> {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.skip_digits()?;
        }
        if self.skip_one_of(b".") {
            self.skip_digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.skip_digits()?;
        }
        Ok(())
    }

    #[inline]
    fn skip_digits(&mut self) -> Result<(), JsonError> {
        let digits = self.source[self.at..].iter().take_while(|b| b.is_ascii_digit()).count();
        self.at += digits;
        if digits == 0 { Err(self.invalid()) } else { Ok(()) }
    }

    #[inline]
    fn skip_one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let found = self.source.get(self.at).is_some_and(|next| bytes.iter().any(|b| b == next));
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn skip_word(&mut self, word: &[u8]) -> Result<(), JsonError> {
        if !self.source[self.at..].starts_with(word) {
            return Err(self.invalid());
        }
        self.at += word.len();
        Ok(())
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<(), JsonError> {
        if self.eat(byte) { Ok(()) } else { Err(self.invalid()) }
    }

    fn invalid(&self) -> JsonError {
        JsonError::At(self.at)
    }
}
