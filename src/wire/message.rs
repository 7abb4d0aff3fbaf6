//! JSON-RPC messages, and how they are written.

use super::{Json, Method, Object, Output, RpcError};

pub(crate) type Reply = Result<Object, RpcError>;

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Request(Request),
    Notification(Notification),
    Response {
        id: Json,
        reply: Reply,
    },
    /// The responses to a batch, of which there is at least one. This variant is only sent: a
    /// received batch is a [`Frame`](super::Frame).
    Batch(Vec<Self>),
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub id: Json,
    pub method: Method,
    pub params: Object,
}

#[derive(Clone, Debug)]
pub(crate) struct Notification {
    pub method: Method,
    pub params: Object,
}

impl Message {
    pub(crate) fn notification(method: Method, params: Object) -> Self {
        Self::Notification(Notification { method, params })
    }

    /// Estimates the length of the message's text in bytes, slightly too high.
    pub(crate) fn size(&self) -> usize {
        const ENVELOPE: usize = 96;
        let contents = match self {
            Self::Request(request) => request.id.0.len() + request.params.size(),
            Self::Notification(notification) => notification.params.size(),
            Self::Batch(messages) => messages.iter().map(Self::size).sum(),
            Self::Response { id, reply: Ok(body) | Err(RpcError(body)) } => {
                id.0.len() + body.size()
            }
        };
        ENVELOPE + contents
    }

    /// Returns the memory that the message uses in addition to its text. See [`Object::overhead`].
    pub(crate) fn overhead(&self) -> usize {
        match self {
            Self::Request(Request { params: body, .. })
            | Self::Notification(Notification { params: body, .. })
            | Self::Response { reply: Ok(body) | Err(RpcError(body)), .. } => body.overhead(),
            Self::Batch(messages) => messages.iter().map(Self::overhead).sum(),
        }
    }

    pub(crate) fn write(&self, out: &mut impl Output) {
        let (id, method, key, body) = match self {
            Self::Request(it) => (Some(&it.id), Some(&it.method), "params", &it.params),
            Self::Notification(it) => (None, Some(&it.method), "params", &it.params),
            Self::Response { id, reply: Ok(result) } => (Some(id), None, "result", result),
            Self::Response { id, reply: Err(error) } => (Some(id), None, "error", &error.0),
            Self::Batch(messages) => {
                for (index, message) in messages.iter().enumerate() {
                    out.put(if index == 0 { b"[" } else { b"," });
                    message.write(out);
                }
                return out.put(b"]");
            }
        };
        out.put(br#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            out.put(br#","id":"#);
            out.put_json(id);
        }
        if let Some(method) = method {
            out.put(br#","method":"#);
            method.write(out);
        }
        [",\"", key, "\":"].into_iter().for_each(|part| out.put(part.as_bytes()));
        body.write(out);
        out.put(b"}");
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size());
        self.write(&mut out);
        out
    }
}
