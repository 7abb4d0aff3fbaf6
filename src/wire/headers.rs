//! The HTTP headers that mirror a modern request's body.
//!
//! Incoming headers are checked against the body. Outgoing headers are rebuilt from the body,
//! because the gateway changes the names that they mirror.

use std::borrow::Cow;

use anyhow::{Result, anyhow, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::{
    model::ErrorCode,
    transport::common::http_header::{BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX},
};
use serde_json::Value;

use super::{Json, Method, Object, RpcError};

pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) const NAME: HeaderName = HeaderName::from_static("mcp-name");
const PARAM_PREFIX: &str = "mcp-param-";
const ANNOTATION: &str = "x-mcp-header";
/// The limit on mirrored arguments of one tool. It is far more headers than HTTP servers accept.
const MAX_PARAMS: usize = 1024;

/// An argument that its tool's schema asks to have mirrored in a header.
#[derive(Clone, Debug)]
pub(crate) struct Param {
    header: HeaderName,
    path: Vec<String>,
    is_integer: bool,
}

impl Param {
    /// Returns the arguments that an input schema annotates. Fails if an annotation is invalid.
    pub(crate) fn all_in(schema: &Value) -> Result<Vec<Self>> {
        let mut params = Vec::new();
        collect(schema, Some(Vec::new()), &mut params)?;
        Ok(params)
    }

    /// Returns the argument as text, or `None` if it is missing, null, an object or an array.
    fn value(&self, params: &Object) -> Result<Option<String>, RpcError> {
        let mut value = params.get("arguments").cloned();
        for key in &self.path {
            let Some(parent) = value.as_ref().and_then(Json::object) else { return Ok(None) };
            if parent.ambiguous(&[key]).is_some() {
                return Err(RpcError::ambiguous_key(key));
            }
            value = parent.get(key).cloned();
        }
        Ok(value.and_then(|value| match value.as_bytes()[0] {
            b'n' | b'{' | b'[' => None,
            b'"' => value.text().map(Cow::into_owned),
            _ => Some(value.to_string()),
        }))
    }
}

/// Adds the annotated arguments in `schema` to `found`. `path` is `Some` only if `schema` was
/// reached from the root through `properties` alone.
fn collect(schema: &Value, path: Option<Vec<String>>, found: &mut Vec<Param>) -> Result<()> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().try_for_each(|schema| collect(schema, None, found));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (ANNOTATION, _) => {
                let invalid = |why| anyhow!("{ANNOTATION} {value} {why}");
                let path = path.clone().filter(|path| !path.is_empty());
                let path = path.ok_or_else(|| invalid("is not on a plain property"))?;
                let name = value.as_str().filter(|name| !name.is_empty());
                let header = name.and_then(|name| format!("{PARAM_PREFIX}{name}").parse().ok());
                let header = header.ok_or_else(|| invalid("is not a valid header name"))?;
                let (kind, has_room) = (&schema["type"], found.len() < MAX_PARAMS);
                ensure!(is_mirrorable(kind), invalid("is not on a string, integer or boolean"));
                ensure!(has_room, invalid("is one too many for the headers of a request"));
                ensure!(found.iter().all(|param| param.header != header), invalid("is used twice"));
                let kinds = kind.as_array().into_iter().flatten();
                let is_integer = kinds.chain([kind]).any(|kind| kind == "integer");
                found.push(Param { header, path, is_integer });
            }
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(map)) => {
                for (name, schema) in map {
                    let path = path.as_deref().filter(|_| keyword == "properties");
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect(schema, path, found)?;
                }
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

fn is_mirrorable(kind: &Value) -> bool {
    match kind {
        Value::Array(kinds) => kinds.iter().all(|kind| kind == "null" || is_mirrorable(kind)),
        kind => matches!(kind.as_str(), Some("string" | "integer" | "boolean")),
    }
}

/// Adds `Mcp-Method` and `Mcp-Name`.
pub(crate) fn mirror(headers: &mut HeaderMap, method: &Method, params: &Object) {
    headers.insert(METHOD, encode(method.as_str()));
    if let Some(subject) = method.subject_key().and_then(|key| params.text(key)) {
        headers.insert(NAME, encode(&subject));
    }
}

/// Checks that `Mcp-Method` and `Mcp-Name` agree with the body.
pub(crate) fn check(headers: &HeaderMap, method: &Method, params: &Object) -> Result<(), RpcError> {
    if single_value(headers, &METHOD)? != Some(method.as_str()) {
        return Err(mismatch(&METHOD));
    }
    let Some(subject) = method.subject_key().and_then(|key| params.text(key)) else {
        return Ok(());
    };
    let sent = single_value(headers, &NAME)?.and_then(decode);
    if sent == Some(subject) { Ok(()) } else { Err(mismatch(&NAME)) }
}

/// Returns the `Mcp-Param-*` headers among `headers`.
pub(crate) fn params_in(headers: &HeaderMap) -> HeaderMap {
    let params = headers.iter().filter(|(name, _)| name.as_str().starts_with(PARAM_PREFIX));
    params.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Builds the `Mcp-Param-*` headers for a call. The headers `received` from a modern HTTP client
/// must agree with the body. Received headers that match no annotation are passed on.
pub(crate) fn for_call(
    annotated: &[Param],
    params: &Object,
    received: Option<&HeaderMap>,
) -> Result<HeaderMap, RpcError> {
    let mut headers = received.cloned().unwrap_or_default();
    for param in annotated {
        let value = param.value(params)?;
        if let Some(received) = received {
            let agrees = match (single_value(received, &param.header)?, &value) {
                (Some(sent), Some(value)) => decode(sent).is_some_and(|sent| {
                    sent == *value || param.is_integer && same_integer(&sent, value)
                }),
                (sent, value) => sent.is_none() && value.is_none(),
            };
            if !agrees {
                return Err(mismatch(&param.header));
            }
        }
        if let Some(value) = value {
            headers.insert(&param.header, encode(&value));
        }
    }
    Ok(headers)
}

/// Whether two texts are the same integer. `42.0` equals `42`.
fn same_integer(left: &str, right: &str) -> bool {
    let integer = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        whole.parse::<i64>().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
    };
    integer(left).is_some_and(|left| Some(left) == integer(right))
}

/// Returns the value of a header, and fails if the header is repeated. A proxy might have routed
/// the request by the value that we did not check.
pub(crate) fn single_value<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
) -> Result<Option<&'h str>, RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => value.to_str().map(Some).map_err(|_| mismatch(name)),
        _ => Err(mismatch(name)),
    }
}

pub(crate) fn mismatch(name: &HeaderName) -> RpcError {
    let message = format_args!("The header {name} is missing, malformed or differs from the body");
    RpcError::new(ErrorCode::HEADER_MISMATCH, message)
}

/// Converts text to a header value, in MCP's Base64 form unless it is plain printable ASCII.
pub(crate) fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && base64_contents(text).is_none();
    let value = if is_plain {
        HeaderValue::from_str(text)
    } else {
        let encoded = BASE64_STANDARD.encode(text);
        format!("{BASE64_HEADER_PREFIX}{encoded}{BASE64_HEADER_SUFFIX}").try_into()
    };
    value.expect("printable ASCII")
}

pub(crate) fn decode(value: &str) -> Option<Cow<'_, str>> {
    let Some(encoded) = base64_contents(value) else { return Some(value.into()) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
}

fn base64_contents(value: &str) -> Option<&str> {
    value.strip_prefix(BASE64_HEADER_PREFIX)?.strip_suffix(BASE64_HEADER_SUFFIX)
}
