//! JSON objects that are parsed only one level deep.

use std::{borrow::Cow, fmt};

use bytes::Bytes;

use super::{Json, JsonError, Output, Scanner};

/// A JSON object whose values stay raw, so that one member can change and the others keep their
/// exact bytes.
#[derive(Clone, Default, PartialEq)]
pub struct Object {
    members: Vec<Member>,
}

#[derive(Clone, PartialEq)]
struct Member {
    /// The unescaped key, because that is what the receiver compares.
    key: Bytes,
    /// The key with its quotes, if it needs or came with escapes.
    quoted_key: Option<Json>,
    value: Json,
}

impl Member {
    fn new(key: &str, value: Json) -> Self {
        let needs_escapes = key.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' '));
        let quoted_key = needs_escapes.then(|| key.into());
        Self { key: Bytes::copy_from_slice(key.as_ref()), quoted_key, value }
    }

    fn key(&self) -> &str {
        str::from_utf8(&self.key).expect("checked when it was read")
    }
}

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn scan(scanner: &mut Scanner) -> Result<Self, JsonError> {
        let mut members = Vec::new();
        scanner.object(|scanner, quoted| {
            let (key, quoted_key) = unescape(scanner, quoted);
            members.push(Member { key, quoted_key, value: Json(scanner.value()?) });
            Ok(())
        })?;
        Ok(Self { members })
    }

    /// Returns the value at `key`. If the key is repeated, the last value wins, as in JavaScript
    /// and Python.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members.iter().rfind(|member| member.key == key).map(|member| &member.value)
    }

    /// Whether `key` is present and not null.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.text()
    }

    /// Whether the value at `key` is the string `text`.
    pub fn is(&self, key: &str, text: &str) -> bool {
        self.text(key).is_some_and(|found| found == text)
    }

    /// Whether the value at `key` is `true`.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(Json::is_true)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        self.get(key)?.object()
    }

    /// Returns the items of the array at `key`, or no items if there is no such array.
    pub fn items(&self, key: &str) -> Vec<Json> {
        self.get(key).and_then(Json::items).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.members.iter().map(|member| (member.key(), &member.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        self.members.iter_mut().map(|member| &mut member.value)
    }

    /// Returns the memory that the member table uses. For short members it is many times their
    /// text.
    pub fn overhead(&self) -> usize {
        self.members.capacity() * size_of::<Member>()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Returns the first of `keys` that another parser might read differently. That is a key that
    /// is repeated, or is spelled in another case, which Go's parser treats as the same key.
    pub fn ambiguous<'k>(&self, keys: &[&'k str]) -> Option<&'k str> {
        keys.iter().copied().find(|key| {
            let mut alike = self.members.iter().filter(|member| equals_ignoring_case(member, key));
            alike.next().is_some_and(|first| first.key != key || alike.next().is_some())
        })
    }

    /// Replaces the value in place, or adds the member at the end.
    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        let value = value.into();
        let mut found = false;
        for member in self.members.iter_mut().filter(|member| member.key == key) {
            member.value = value.clone();
            found = true;
        }
        if !found {
            self.members.push(Member::new(key, value));
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set_or_remove(&mut self, key: &str, value: Option<Json>) {
        match value {
            Some(value) => self.set(key, value),
            None => drop(self.remove(key)),
        }
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Json>) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.members.extract_if(.., |member| member.key == key).last().map(|member| member.value)
    }

    /// Changes the object at `key`, if there is one. An unchanged object keeps its exact bytes.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        if let Some(changed) = self.object(key).and_then(|object| edited(&object, change)) {
            self.set(key, changed);
        }
    }

    /// Like [`Self::edit`], for each object in the array at `key`.
    pub fn edit_each(&mut self, key: &str, mut change: impl FnMut(&mut Self)) {
        let mut any_changed = false;
        // Each object is parsed during the scan of the array, so that it is scanned only once.
        let edit = |scanner: &mut Scanner| {
            if scanner.peek() != Some(b'{') {
                return scanner.value().map(Json);
            }
            let (object, text) = scanner.with_text(Self::scan)?;
            let changed = edited(&object, &mut change);
            any_changed |= changed.is_some();
            Ok(changed.unwrap_or(Json(text)))
        };
        let items = self.get(key).and_then(|array| Scanner::new(&array.0).array(edit).ok());
        if let Some(items) = items.filter(|_| any_changed) {
            self.set(key, Json::array(items));
        }
    }

    /// Returns the length of the object's text in bytes.
    pub fn size(&self) -> usize {
        let size = |member: &Member| {
            let key = member.quoted_key.as_ref().map_or(member.key.len() + 2, |key| key.0.len());
            key + member.value.0.len() + 2
        };
        self.members.iter().map(size).sum::<usize>().max(1) + 1
    }

    pub fn write(&self, out: &mut impl Output) {
        out.put(b"{");
        for (index, member) in self.members.iter().enumerate() {
            if index > 0 {
                out.put(b",");
            }
            match &member.quoted_key {
                Some(quoted_key) => out.put_json(quoted_key),
                None => [b"\"", &*member.key, b"\""].into_iter().for_each(|part| out.put(part)),
            }
            out.put(b":");
            out.put_json(&member.value);
        }
        out.put(b"}");
    }

    pub fn to_json(&self) -> Json {
        let mut out = Vec::with_capacity(self.size());
        self.write(&mut out);
        Json(out.into())
    }
}

/// Returns the text of a quoted key. If the key has escapes, its quoted form is returned too.
pub(super) fn unescape(scanner: &Scanner, quoted: &[u8]) -> (Bytes, Option<Json>) {
    let contents = &quoted[1..quoted.len() - 1];
    if !contents.contains(&b'\\') {
        return (scanner.slice_of(contents), None);
    }
    let quoted_key = Json(scanner.slice_of(quoted));
    // A key with half a surrogate pair cannot be decoded. It stays raw, and matches no known key.
    let key = quoted_key.decode::<String>().map_or_else(|| scanner.slice_of(contents), Bytes::from);
    (key, Some(quoted_key))
}

fn equals_ignoring_case(member: &Member, key: &str) -> bool {
    if member.key.is_ascii() && key.is_ascii() {
        return member.key.eq_ignore_ascii_case(key.as_bytes());
    }
    // Convert to upper case first, so that the long s and the Kelvin sign equal ASCII `s` and `k`.
    let fold = |c: char| c.to_uppercase().flat_map(char::to_lowercase);
    member.key().chars().flat_map(fold).eq(key.chars().flat_map(fold))
}

/// Applies `change` to a copy of the object, and returns the new text if anything changed.
fn edited(before: &Object, change: impl FnOnce(&mut Object)) -> Option<Json> {
    let mut after = before.clone();
    change(&mut after);
    (after != *before).then(|| after.to_json())
}

/// Builds an object in linear time, unlike repeated [`Object::with`]. The keys must be distinct.
impl<K: AsRef<str>, V: Into<Json>> FromIterator<(K, V)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        let member = |(key, value): (K, V)| Member::new(key.as_ref(), value.into());
        Self { members: members.into_iter().map(member).collect() }
    }
}

impl Json {
    /// Changes the value if it is an object. An unchanged object keeps its exact bytes.
    pub fn edit(&mut self, change: impl FnOnce(&mut Object)) {
        if let Some(changed) = self.object().and_then(|object| edited(&object, change)) {
            *self = changed;
        }
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}
