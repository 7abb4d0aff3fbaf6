//! Fuzz tests for our own parsers, which are compared with serde_json where it reads the same.

use std::io::Cursor;

use axum::http::{HeaderMap, HeaderValue};
use bytes::Bytes;
use bytesize::ByteSize;
use fastrand::Rng;
use futures_util::FutureExt;
use indexmap::IndexMap;
use rmcp::model::ErrorCode;
use serde_json::{json, value::RawValue};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Frame, Json, LineReader, Malformed, Message, Object, headers};
use crate::fuzz::{
    damaged, fuzz,
    random::{self, pick},
};

const SPACES: &str = " \t\r\n";

/// Returns the JSON on one line, as it is relayed, or `None` if serde_json refuses it.
fn valid(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    Some(serde_json::from_str::<&RawValue>(text).ok()?.get().replace(['\r', '\n'], " "))
}

/// Returns an object's members. Returns `None` for any other value, and for a key with half a
/// surrogate pair.
fn members(text: &str) -> Option<IndexMap<String, &str>> {
    let members: IndexMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    Some(members.into_iter().map(|(key, value)| (key, value.get())).collect())
}

#[test]
fn fuzz_the_scanner_reads_what_serde_json_does() {
    fuzz(|rng| {
        let text = random::json(rng, SPACES);
        let bytes = Bytes::from(damaged(rng, text));
        let json = Json::parse(bytes.clone()).ok();
        assert_eq!(json.as_ref().map(Json::to_string), valid(&bytes), "{bytes:?}");
        let Some(json) = json else { return };

        assert_eq!(json.text().map(String::from), json.decode(), "{json}");
        let items = serde_json::from_str::<Vec<&RawValue>>(json.as_str()).ok();
        assert_eq!(
            json.items().map(|items| Vec::from_iter(items.iter().map(Json::to_string))),
            items.map(|items| Vec::from_iter(items.iter().map(|item| item.to_string()))),
        );
        assert_eq!(json.object().is_some(), json.as_str().starts_with('{'), "{json}");
        if let Some((object, expected)) = json.object().zip(members(json.as_str())) {
            let found = |key: &String| object.get(key).map(Json::as_str);
            assert!(expected.iter().all(|(key, value)| found(key) == Some(*value)), "{json}");
            let written = object.to_json();
            assert_eq!(written.as_bytes().len(), object.size(), "{json}");
            assert_eq!(members(written.as_str()), Some(expected));
        }
    });
}

#[test]
fn fuzz_escapes_are_read_alike_wherever_a_block_ends() {
    fuzz(|rng| {
        let pieces = [r"\\", r"\\", r#"\""#, r"\n", r"\/", r"\u005c", "n", "u"];
        let mut text: String = (0..rng.usize(..60)).map(|_| pick(rng, &pieces)).collect();
        text.insert_str(rng.usize(..=text.len()), pick(rng, &["", "\\", "\"", "\t"]));
        for indent in 0..32 {
            let string = format!(r#""{:indent$}{text}""#, "");
            let expected = valid(string.as_bytes()).is_some();
            assert_eq!(Json::parse(string.clone()).is_ok(), expected, "{string}");
        }
    });
}

/// A well-formed message, with its members in any order.
fn message(rng: &mut Rng, id: &str, body: &str) -> String {
    let id = format!(r#""id":{id}"#);
    let method = pick(rng, &[r#""method":"tools/call""#, r#""\u006dethod":"a\"\/b""#]).to_owned();
    let mut members = match rng.u8(..4) {
        0 => vec![id, method, format!(r#""params":{body}"#)],
        1 => vec![method, format!(r#""params" : {body}"#)],
        2 => vec![id, format!(r#""result":{body}"#)],
        _ => vec![id, format!(r#""error":{body}"#)],
    };
    members.push(r#""jsonrpc":"2.0""#.into());
    rng.shuffle(&mut members);
    format!("{{{}}}", members.join(","))
}

#[test]
fn fuzz_an_envelope_is_relayed_as_it_came_or_refused_in_valid_json() {
    fuzz(|rng| {
        let body = format!(r#"{{"id":1, "x":{}}}"#, random::json(rng, SPACES));
        let id = if rng.bool() { random::string(rng) } else { rng.i64(..).to_string() };
        let whole = message(rng, &id, &body);
        let whole = if rng.u8(..8) == 0 { format!("[{whole}, {whole}]") } else { whole };
        let bytes = Bytes::from(damaged(rng, whole.clone()));
        let is_refused_rightly = |malformed: Malformed| {
            let is_syntax = malformed.error.is(ErrorCode::PARSE_ERROR);
            let response = malformed.into_response().to_vec();
            bytes != whole
                && is_syntax == valid(&bytes).is_none()
                && valid(&response).is_some_and(|text| text.as_bytes() == response)
        };
        let (frame, text) = match Frame::parse(&bytes, 128) {
            Ok(frame) => (frame, valid(&bytes).unwrap_or_else(|| panic!("{bytes:?} was taken"))),
            Err(malformed) => return assert!(is_refused_rightly(malformed), "{bytes:?}"),
        };
        let batch = serde_json::from_str::<Vec<&RawValue>>(&text);
        let originals = batch.map_or(vec![&*text], |all| all.iter().map(|it| it.get()).collect());
        let messages: Vec<_> = frame.into_messages().collect();
        assert_eq!(messages.len(), originals.len(), "{text}");
        for (message, original) in messages.into_iter().zip(originals) {
            match message {
                Ok(message) => assert_relayed(&message, original),
                Err(malformed) => assert!(is_refused_rightly(malformed), "{text}"),
            }
        }
    });
}

fn assert_relayed(message: &Message, original: &str) {
    let written = String::from_utf8(message.to_vec()).unwrap();
    assert_eq!(valid(written.as_bytes()).as_ref(), Some(&written));
    let Some(sent) = members(original) else { return };
    for (key, value) in members(&written).unwrap() {
        let text = |json| serde_json::from_str::<String>(json).unwrap();
        let is_same = match (&*key, sent.get(&key).copied().filter(|sent| *sent != "null")) {
            ("id", sent) => value == sent.unwrap_or("null"),
            ("method" | "jsonrpc", Some(sent)) => text(value) == text(sent),
            (_, sent) => members(value) == members(sent.unwrap_or("{}")),
        };
        assert!(is_same, "{original} became {written}");
    }
}

/// What a reader makes of `stream`, if that comes in random pieces.
fn lines(rng: &mut Rng, stream: &[u8], limit: usize) -> Vec<Result<Bytes, Malformed>> {
    let mut cuts: Vec<_> = (0..8).map(|_| rng.usize(..=stream.len())).collect();
    cuts.extend([0, stream.len()]);
    cuts.sort_unstable();
    let mut pipe: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::empty());
    for cut in cuts.windows(2) {
        pipe = Box::new(pipe.chain(Cursor::new(stream[cut[0]..cut[1]].to_vec())));
    }
    let mut reader = LineReader::new(pipe);
    std::iter::from_fn(|| reader.next(ByteSize(limit as u64)).now_or_never().unwrap()).collect()
}

#[test]
fn fuzz_lines_are_the_same_however_they_are_split() {
    fuzz(|rng| {
        let line = |_| random::json(rng, " \t") + pick(rng, &["\n", "\r\n", "\n\n", "\n\u{feff}"]);
        let stream: String = (0..4).map(line).collect();
        let (stream, limit) = (damaged(rng, stream), rng.usize(1..1000));
        let mut expected = Vec::new();
        for whole in stream.split(|&byte| byte == b'\n') {
            let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(whole).trim_ascii();
            // Whether white space counts towards the limit is left open.
            if (line.len()..whole.len()).contains(&limit) {
                return;
            }
            expected.extend((!line.is_empty()).then_some((line.len() <= limit).then_some(line)));
        }
        let read = lines(rng, &stream, limit);
        assert_eq!(Vec::from_iter(read.iter().map(|line| line.as_deref().ok())), expected);
    });
}

#[test]
fn fuzz_an_oversized_message_fails_no_call_but_its_own() {
    fuzz(|rng| {
        let id = pick(rng, &["1234567", r#""call-1234567""#]);
        let body = format!(r#"{{"a":"{}","id":1}}"#, "x".repeat(rng.usize(400..600)));
        let line = message(rng, id, &body);
        let limit = rng.usize(1..line.len());
        let [Err(malformed)] = &lines(rng, line.as_bytes(), limit)[..] else { panic!("{line}") };
        let found = malformed.id.as_ref().map(Json::as_str);
        assert!(found.is_none_or(|found| found == id), "{found:?} in {line}");
    });
}

#[test]
fn fuzz_a_header_is_taken_only_for_the_argument_that_it_mirrors() {
    let property = json!({ "type": "string", "x-mcp-header": "A" });
    let annotated = headers::Param::all_in(&json!({ "properties": { "a": property } })).unwrap();
    let annotated = std::panic::AssertUnwindSafe(annotated);
    fuzz(|rng| {
        let pieces = ["=?base64?", "?=", "QQ==", " ", "\t", "\n", "é", "a", "0", "7", ".0", "+"];
        let text: String = (0..rng.usize(..4)).map(|_| pick(rng, &pieces)).collect();
        let params = Object::new().with("arguments", json!({ "a": text }));
        let sent = headers::for_call(&annotated, &params, None).unwrap()["mcp-param-a"].clone();
        assert_eq!(headers::decode(sent.to_str().unwrap()).unwrap(), text);

        let Ok(other) = HeaderValue::try_from(damaged(rng, sent.as_bytes())) else { return };
        let received = HeaderMap::from_iter([("mcp-param-a".parse().unwrap(), other)]);
        let meaning = received["mcp-param-a"].to_str().ok().and_then(headers::decode);
        let is_taken = headers::for_call(&annotated, &params, Some(&received)).is_ok();
        assert_eq!(is_taken, meaning.is_some_and(|it| it == text), "{received:?} for {text:?}");
    });
}

#[test]
fn only_an_integer_is_compared_with_its_header_by_value() {
    let is_taken = |kind, argument: Json, header: &str| {
        let schema = json!({ "properties": { "a": { "type": kind, "x-mcp-header": "A" } } });
        let params = Object::new().with("arguments", Object::new().with("a", argument));
        let sent =
            HeaderMap::from_iter([("mcp-param-a".parse().unwrap(), headers::encode(header))]);
        headers::for_call(&headers::Param::all_in(&schema).unwrap(), &params, Some(&sent)).is_ok()
    };
    assert!(is_taken(json!("integer"), 42.into(), "42.0"));
    assert!(is_taken(json!(["integer", "null"]), 42.into(), "42.0"));
    assert!(!is_taken(json!("string"), "007".into(), "7"));
}
