//! JSON-RPC messages, and how they are written.

use super::{Json, Method, Object, RpcError};

pub type Reply = Result<Object, RpcError>;

#[derive(Clone, Debug)]
pub enum Message {
    Request(Request),
    Notification(Notification),
    Response { id: Json, reply: Reply },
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
                Self::Response { id, reply: Ok(body) | Err(RpcError(body)) } => {
                    id.0.len() + body.size()
                }
            }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.reserve(self.size());
        out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if let Self::Request(Request { id, .. }) | Self::Response { id, .. } = self {
            out.extend_from_slice(br#","id":"#);
            out.extend_from_slice(id.as_bytes());
        }
        match self {
            Self::Request(Request { method, params, .. })
            | Self::Notification(Notification { method, params }) => {
                out.extend_from_slice(br#","method":"#);
                method.write(out);
                out.extend_from_slice(br#","params":"#);
                params.write(out);
            }
            Self::Response { reply: Ok(result), .. } => {
                out.extend_from_slice(br#","result":"#);
                result.write(out);
            }
            Self::Response { reply: Err(error), .. } => {
                out.extend_from_slice(br#","error":"#);
                error.0.write(out);
            }
        }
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
