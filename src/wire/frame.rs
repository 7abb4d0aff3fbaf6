//! Parses JSON-RPC messages and batches.

use std::sync::LazyLock;

use bytes::Bytes;
use regex::bytes::Regex;
use rmcp::model::ErrorCode;

use super::{
    Json, JsonError, Message, Method, Object, Request, RpcError, Scanner, json, object::unescape,
};

const MAX_BATCH_LEN: usize = 1024;
/// The limit on the memory for parsing all messages of a batch. It is about what one message may
/// use.
const MAX_BATCH_OVERHEAD: usize = 8 << 20;

/// The contents of one line or one HTTP body.
#[derive(Debug)]
pub(crate) enum Frame {
    Single(Message),
    Batch(Vec<Result<Message, Malformed>>),
}

/// A message that could not be parsed, with its id if that could be recovered.
#[derive(Debug)]
pub(crate) struct Malformed {
    pub id: Option<Json>,
    /// Whether the message was a response. If so, the request `id` has failed and needs no reply.
    pub is_response: bool,
    pub error: RpcError,
}

impl Frame {
    pub(crate) fn parse(source: &Bytes, max_nesting: usize) -> Result<Self, Malformed> {
        if source.trim_ascii_start().first() == Some(&b'{') {
            return Message::parse(source, max_nesting).map(Self::Single);
        }
        let value = Json::parse(source.clone()).map_err(|why| Malformed::syntax(source, why))?;
        let reject = |why: &str| Envelope::default().reject(why);
        match value.items() {
            Some(items) if (1..=MAX_BATCH_LEN).contains(&items.len()) => {
                let (mut members, mut overhead) = (Vec::new(), 0);
                for item in items {
                    let member = members.push_mut(Message::parse(&item.0, max_nesting));
                    overhead += member.as_ref().map_or(0, Message::overhead);
                    if overhead > MAX_BATCH_OVERHEAD {
                        return Err(reject("the batch has too many keys in all"));
                    }
                }
                Ok(Self::Batch(members))
            }
            _ => Err(reject(&format!("it must be an object, or a batch of 1 to {MAX_BATCH_LEN}"))),
        }
    }

    pub(crate) fn into_messages(self) -> impl Iterator<Item = Result<Message, Malformed>> {
        let (single, batch) = match self {
            Self::Single(message) => (Some(Ok(message)), Vec::new()),
            Self::Batch(batch) => (None, batch),
        };
        single.into_iter().chain(batch)
    }
}

impl Message {
    fn parse(source: &Bytes, max_nesting: usize) -> Result<Self, Malformed> {
        let scan = |scanner: &mut Scanner| {
            let mut envelope = Envelope::default();
            match scanner.peek() {
                Some(b'{') => envelope.scan(scanner)?,
                _ => drop(scanner.value()?),
            }
            Ok(envelope)
        };
        let (envelope, nesting) =
            json::read(source, scan).map_err(|why| Malformed::syntax(source, why))?;
        if nesting > max_nesting {
            let why = format!("it nests deeper than limits.nesting ({max_nesting})");
            return Err(envelope.reject(&why));
        }
        envelope.into_message()
    }
}

/// The top-level members of a message, before they are validated.
#[derive(Default)]
struct Envelope {
    jsonrpc: Option<Json>,
    id: Option<Json>,
    method: Option<Json>,
    params: Option<Object>,
    result: Option<Object>,
    error: Option<Object>,
    /// Whether there is a `result` or an `error` key, whatever its value.
    has_outcome: bool,
    /// The reason to reject the message, if the scan found one.
    defect: Option<&'static str>,
}

impl Envelope {
    /// Reads the envelope and the members of its body in one pass, so that a large payload is
    /// scanned only once.
    fn scan(&mut self, scanner: &mut Scanner) -> Result<(), JsonError> {
        scanner.object(|scanner, key| {
            let key = unescape(scanner, key).0;
            self.has_outcome |= matches!(&*key, b"result" | b"error");
            let repeated = match (&*key, scanner.peek()) {
                (b"jsonrpc", _) => self.jsonrpc.replace(Json(scanner.value()?)).is_some(),
                (b"id", _) => self.id.replace(Json(scanner.value()?)).is_some(),
                (b"method", _) => self.method.replace(Json(scanner.value()?)).is_some(),
                (b"params", Some(b'{')) => self.params.replace(Object::scan(scanner)?).is_some(),
                (b"result", Some(b'{')) => self.result.replace(Object::scan(scanner)?).is_some(),
                (b"error", Some(b'{')) => self.error.replace(Object::scan(scanner)?).is_some(),
                (key, first) => {
                    if key == b"params" && first != Some(b'n') {
                        self.defect = Some("`params` must be an object");
                    }
                    scanner.value().map(|_| false)?
                }
            };
            if repeated {
                self.defect = Some("a key of the envelope is repeated");
            }
            Ok(())
        })
    }

    fn into_message(mut self) -> Result<Message, Malformed> {
        if let Some(defect) = self.defect {
            return Err(self.reject(defect));
        }
        if self.jsonrpc.as_ref().and_then(Json::text).is_none_or(|version| version != "2.0") {
            return Err(self.reject(r#"`jsonrpc` must be "2.0""#));
        }
        let Some(method) = &self.method else {
            let reply = self.error.take().map(RpcError).map(Err).or(self.result.take().map(Ok));
            let Some(reply) = reply else {
                return Err(self.reject("it needs a `method`, or an object as `result` or `error`"));
            };
            return Ok(Message::Response { id: self.id.unwrap_or(Json::NULL), reply });
        };
        let Some(method) = method.text().map(|name| Method::from(&*name)) else {
            return Err(self.reject("`method` must be a string"));
        };
        let params = self.params.take().unwrap_or_default();
        match self.id.take() {
            None => Ok(Message::notification(method, params)),
            Some(id) if id.is_string_or_number() => {
                Ok(Message::Request(Request { id, method, params }))
            }
            Some(_) => Err(self.reject("`id` must be a string or a number")),
        }
    }

    fn reject(self, why: &str) -> Malformed {
        Malformed {
            id: self.id.filter(Json::is_string_or_number),
            is_response: self.has_outcome && self.method.is_none(),
            error: RpcError::invalid_request(format_args!("Invalid message: {why}")),
        }
    }
}

impl Malformed {
    /// The number of bytes from each end of a message that [`Self::from_ends`] needs.
    pub(super) const END_LEN: usize = 512;

    fn syntax(source: &[u8], why: JsonError) -> Self {
        let ends = source.len().min(Self::END_LEN);
        let error = RpcError::new(ErrorCode::PARSE_ERROR, format_args!("Parse error: {why}"));
        Self::from_ends(&source[..ends], &source[source.len() - ends..], error)
    }

    /// Recovers the id from the start and the end of an unreadable message, so that its call fails
    /// at once and no other call is affected. Some SDKs write the id before the body, and some
    /// after.
    pub(super) fn from_ends(head: &[u8], tail: &[u8], error: RpcError) -> Self {
        static TRAILING_ID: LazyLock<Regex> = LazyLock::new(|| {
            let pattern =
                r#"(?-u),\s*"id"\s*:\s*(-?\d+|"[\w.:-]*")\s*(,\s*"\w+"\s*:\s*"[\w./]*"\s*)*}\s*$"#;
            Regex::new(pattern).expect("a valid pattern")
        });
        // Drop digits at the end of the head. A truncated number would be another call's id.
        let head =
            &head[..head.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1)];
        let mut envelope = Envelope::default();
        // The scan always fails, but it keeps the members that it has read until then.
        let _ = envelope.scan(&mut Scanner::new(&Bytes::copy_from_slice(head)));
        let leading = envelope.id.as_ref().map(Json::as_bytes);
        let trailing = || Some(TRAILING_ID.captures(tail)?.get(1)?.as_bytes());
        let id = leading.or_else(trailing).and_then(|id| Json::parse(id.to_vec()).ok());
        Self { error, ..Envelope { id, ..envelope }.reject("") }
    }

    /// Returns the error response for the message's sender.
    pub(crate) fn into_response(self) -> Message {
        let id = self.id.filter(|_| !self.is_response).unwrap_or(Json::NULL);
        Message::Response { id, reply: Err(self.error) }
    }
}
