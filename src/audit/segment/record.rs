//! Builds the records of the journal. `line.rs` parses them.
//!
//! Every call writes two records, so they are serialized by hand, which is faster than serde.

use jiff::{Timestamp, civil::Date, fmt::temporal::DateTimePrinter};

use super::{Checksum, Segment};
use crate::{
    audit::{
        CallDetails, CallId, Outcome,
        project::project_name,
        redact::{MAX_BYTES, Redactor, copy_json, copy_text},
        text::quote,
    },
    redact::{Masker, Place},
    wire::{Json, Method, Reply},
};

/// The version of the journal's format, which is the `v` member of each record.
pub(crate) const VERSION: u64 = 1;

const MAX_NAME_BYTES: usize = 256;
const MAX_URI_BYTES: usize = 1024;

/// A record as a JSON object without its closing brace. The hash chain adds the last members.
pub(crate) struct Record {
    pub time: Timestamp,
    pub text: Vec<u8>,
}

impl Record {
    /// The first record of a segment. `after` names an earlier segment and its minimum size, so
    /// that removing or truncating that segment is detected. `sole_key` says that the state folder
    /// no longer accepts any other key.
    pub(crate) fn segment(time: Timestamp, after: Option<(Segment, u64)>, sole_key: bool) -> Self {
        let mut record = Self::new("segment", time);
        if let Some((segment, bytes)) = after {
            record.name("after", Some(&segment.to_string()));
            record.number("after_bytes", bytes);
        }
        record.flag("sole_key", sole_key);
        record
    }

    pub(crate) fn call(
        time: Timestamp,
        id: CallId,
        call: &CallDetails,
        redactor: &Redactor,
        masker: &Masker,
    ) -> Self {
        let mut record = Self::for_call("call", time, id);
        record.name("user", Some(call.user));
        record.number("user_added_us", call.user_added.as_microsecond());
        copy_text(masker, call.client, Place::Name, MAX_NAME_BYTES, record.member("client"));
        // The path is empty if the folder had been deleted when the host started.
        if let Some(project) = call.project.map(project_name).filter(|name| !name.is_empty()) {
            quote(&project, true, usize::MAX, record.member("project"));
        }
        record.name("profile", call.profile);
        record.name("server", call.server);
        record.name("method", Some(call.method.as_str()));
        let out = record.member("tool");
        match subject_place(call.method, call.server) {
            Some(place) => copy_text(masker, call.tool, place, MAX_URI_BYTES, out),
            None => quote(call.tool, true, out.len() + MAX_URI_BYTES, out),
        };
        if let Some(arguments) = call.arguments.filter(|_| redactor.settings.arguments) {
            copy_json(masker, arguments.as_str(), Place::Argument, record.member("arguments"));
        }
        record.number("bytes_in", call.arguments.map(Json::as_bytes).map_or(0, <[u8]>::len));
        if let Some(trace_id) = call.trace_id {
            copy_text(masker, trace_id, Place::Name, MAX_NAME_BYTES, record.member("trace_id"));
        }
        record
    }

    pub(crate) fn pause(time: Timestamp, id: CallId) -> Self {
        Self::for_call("pause", time, id)
    }

    pub(crate) fn end(time: Timestamp, id: CallId, outcome: Outcome) -> Self {
        let mut record = Self::for_call("end", time, id);
        record.name("outcome", Some(outcome.as_str()));
        record.number("duration_us", (time.as_microsecond() - id.micros).max(0));
        record
    }

    /// Adds the reply's size, its error text and, if configured, the result. `masker` is called
    /// only if some text of the reply is recorded.
    pub(crate) fn with_reply(
        mut self,
        reply: &Reply,
        redactor: &Redactor,
        masker: impl Fn() -> Masker,
    ) -> Self {
        let body = reply.as_ref().unwrap_or_else(|error| &error.0);
        self.number("bytes_out", body.size());
        let error = match reply {
            Ok(result) if result.flag("isError") => {
                result.items("content").iter().find_map(|part| part.object()?.remove("text"))
            }
            Ok(_) => None,
            Err(error) => error.0.get("message").cloned(),
        };
        if let Some(error) = error.filter(|error| error.as_bytes().starts_with(b"\"")) {
            copy_json(&masker(), error.as_str(), Place::Output, self.member("error"));
        }
        if redactor.settings.results {
            copy_json(&masker(), body.to_json().as_str(), Place::Output, self.member("result"));
        }
        self
    }

    pub(crate) fn event(kind: &str, user: Option<&str>, detail: &str, redactor: &Redactor) -> Self {
        let mut record = Self::new("event", Timestamp::now());
        record.name("event", Some(kind));
        record.name("user", user);
        copy_text(&redactor.masker(None), detail, Place::Name, MAX_BYTES, record.member("detail"));
        record
    }

    /// Records that retention has deleted the segments that are dated earlier than `before` and
    /// numbered up to `last`.
    pub(crate) fn expiry(before: Date, last: u32) -> Self {
        let mut record = Self::new("expiry", Timestamp::now());
        record.name("before", Some(&before.to_string()));
        record.number("last", last);
        record
    }

    /// Records that a segment written under another key is accepted with this checksum.
    pub(crate) fn adoption(segment: &Segment, checksum: &Checksum, was_checked: bool) -> Self {
        let mut record = Self::new("adoption", Timestamp::now());
        record.name("segment", Some(&segment.to_string()));
        record.number("bytes", checksum.bytes);
        record.name("hash", Some(&checksum.hash));
        record.flag("checked", was_checked);
        record
    }

    /// The approximate size on disk, including the sequence number and the MAC.
    pub(crate) fn bytes(&self) -> u64 {
        self.text.len() as u64 + 56
    }

    fn new(kind: &str, time: Timestamp) -> Self {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
        let mut text = Vec::with_capacity(512);
        text.extend_from_slice(br#"{"v":"#);
        text.extend_from_slice(itoa::Buffer::new().format(VERSION).as_bytes());
        text.extend_from_slice(br#","kind":""#);
        text.extend_from_slice(kind.as_bytes());
        text.extend_from_slice(br#"","time":""#);
        PRINTER.print_timestamp(&time, &mut text).expect("it is in memory");
        text.push(b'"');
        Self { time, text }
    }

    fn for_call(kind: &str, time: Timestamp, id: CallId) -> Self {
        let mut record = Self::new(kind, time);
        let out = record.member("id");
        out.push(b'"');
        out.extend_from_slice(&id.digits());
        out.push(b'"');
        record
    }

    /// Writes the key of the next member, and returns the buffer to which its value is appended.
    #[inline]
    fn member(&mut self, key: &str) -> &mut Vec<u8> {
        self.text.extend_from_slice(b",\"");
        self.text.extend_from_slice(key.as_bytes());
        self.text.extend_from_slice(b"\":");
        &mut self.text
    }

    #[inline]
    fn name(&mut self, key: &str, name: Option<&str>) {
        if let Some(name) = name {
            let out = self.member(key);
            quote(name, true, out.len() + MAX_NAME_BYTES, out);
        }
    }

    fn flag(&mut self, key: &str, is_set: bool) {
        self.member(key).extend_from_slice(is_set.to_string().as_bytes());
    }

    #[inline]
    fn number(&mut self, key: &str, number: impl itoa::Integer) {
        self.member(key).extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

/// Returns how to mask a call's tool name or URI, or `None` if it is not masked. The name of a tool
/// or prompt that was found on a `server` is never masked. Any other name is arbitrary text from
/// the caller.
pub(crate) fn subject_place(method: &Method, server: Option<&str>) -> Option<Place> {
    match method {
        Method::ReadResource => Some(Place::Argument),
        _ => server.is_none().then_some(Place::Name),
    }
}
