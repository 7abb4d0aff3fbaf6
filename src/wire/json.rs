//! One JSON value, kept as it was written.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{JsonError, Object, Scanner};

/// The text of a JSON value. It is valid UTF-8 and valid JSON, on one line. Clones share the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(pub(super) Bytes);

impl Json {
    pub const NULL: Self = Self(Bytes::from_static(b"null"));

    pub fn parse(text: impl Into<Bytes>) -> Result<Self, JsonError> {
        read(&text.into(), |scanner| scanner.value()).map(|(value, _)| Self(value))
    }

    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_vec(value).expect("our own types serialize").into())
    }

    pub fn array(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut out = vec![b'['];
        for item in items {
            if out.len() > 1 {
                out.push(b',');
            }
            out.extend_from_slice(item.into().as_bytes());
        }
        out.push(b']');
        Self(out.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The JSON text itself. For the contents of a string, see [`Self::text`].
    pub fn as_str(&self) -> &str {
        simdutf8::basic::from_utf8(&self.0).expect("checked when it was read")
    }

    /// Returns the unescaped contents, if the value is a string.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let contents = self.as_str().strip_prefix('"')?.strip_suffix('"')?;
        if contents.contains('\\') { self.decode().map(Cow::Owned) } else { Some(contents.into()) }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    pub fn object(&self) -> Option<Object> {
        Object::scan(&mut Scanner::new(&self.0)).ok()
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        Scanner::new(&self.0).array(|scanner| scanner.value().map(Self)).ok()
    }

    /// Returns the items of an array, with nested arrays flattened, or else the value itself. An
    /// empty array counts as an item. Memory use does not grow with the number of items.
    pub fn leaves(&self) -> impl Iterator<Item = Self> {
        let mut scanner = Scanner::new(&self.0);
        std::iter::from_fn(move || scanner.next_leaf().map(Self))
    }

    /// Returns the greatest depth of nested objects and arrays.
    pub fn nesting(&self) -> usize {
        let mut scanner = Scanner::new(&self.0);
        scanner.value().map_or(0, |_| scanner.max_depth)
    }

    pub fn is_object(&self) -> bool {
        self.0[0] == b'{'
    }

    pub fn is_true(&self) -> bool {
        self.0[0] == b't'
    }

    pub fn is_null(&self) -> bool {
        self.0[0] == b'n'
    }

    pub fn is_string_or_number(&self) -> bool {
        matches!(self.0[0], b'"' | b'-' | b'0'..=b'9')
    }

    /// Copies the value, so that storing it does not keep the whole message in memory.
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

/// Validates all of `source` through `scan`, and returns its result and the deepest nesting.
pub(super) fn read<T>(
    source: &Bytes,
    scan: impl Fn(&mut Scanner) -> Result<T, JsonError>,
) -> Result<(T, usize), JsonError> {
    simdutf8::compat::from_utf8(source).map_err(|error| JsonError::Utf8(error.valid_up_to()))?;
    let mut scanner = Scanner::new(source);
    let value = scan(&mut scanner)?;
    scanner.end()?;
    if scanner.saw_line_break {
        // Valid JSON has line breaks only between tokens, where a space means the same.
        let flatten = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
        return read(&source.iter().map(flatten).collect::<Vec<_>>().into(), scan);
    }
    Ok((value, scanner.max_depth))
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Self(Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes()))
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
