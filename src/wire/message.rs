//! JSON-RPC messages, and how they are written.

use super::{Json, Method, Object, RpcError};

pub type Reply = Result<Object, RpcError>;

#[derive(Clone, Debug)]
pub enum Message {
    Request(Request),
    Notification(Notification),
    Response {
        id: Json,
        reply: Reply,
    },
    /// The responses to a batch. One that comes in is a [`Frame`](super::Frame), and never this.
    Batch(Vec<Self>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub id: Json,
    pub method: Method,
    pub params: Object,
}

#[derive(Clone, Debug)]
pub struct Notification {
    pub method: Method,
    pub params: Object,
}

impl Message {
    pub fn notification(method: Method, params: Object) -> Self {
        Self::Notification(Notification { method, params })
    }

    /// A little more than the length of its text, in bytes.
    pub fn size(&self) -> usize {
        const ENVELOPE: usize = 96;
        ENVELOPE
            + match self {
                Self::Request(request) => request.id.0.len() + request.params.size(),
                Self::Notification(notification) => notification.params.size(),
                Self::Batch(messages) => messages.iter().map(Self::size).sum(),
                Self::Response { id, reply: Ok(body) | Err(RpcError(body)) } => {
                    id.0.len() + body.size()
                }
            }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let (id, method, key, body) = match self {
            Self::Request(Request { id, method, params }) => {
                (Some(id), Some(method), "params", params)
            }
            Self::Notification(Notification { method, params }) => {
                (None, Some(method), "params", params)
            }
            Self::Response { id, reply: Ok(result) } => (Some(id), None, "result", result),
            Self::Response { id, reply: Err(error) } => (Some(id), None, "error", &error.0),
            Self::Batch(messages) => {
                return out
                    .extend_from_slice(Json::array(messages.iter().map(Self::to_json)).as_bytes());
            }
        };
        out.reserve(self.size());
        out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            out.extend_from_slice(br#","id":"#);
            out.extend_from_slice(id.as_bytes());
        }
        if let Some(method) = method {
            out.extend_from_slice(br#","method":"#);
            method.write(out);
        }
        for piece in [",\"", key, "\":"] {
            out.extend_from_slice(piece.as_bytes());
        }
        body.write(out);
        out.push(b'}');
    }

    pub fn to_json(&self) -> Json {
        Json(self.to_vec().into())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }
}
