//! Fuzz tests for redaction, the journal's lines and the hash chain.

use std::{panic::AssertUnwindSafe, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, value::RawValue};

use super::{
    CallDetails, CallId, Outcome,
    redact::{MAX_BYTES, Redactor, copy_json},
    segment::{Chain, Folder, Line, Record, sequence_number},
};
use crate::{
    escape::printable,
    fuzz::{
        damaged, fuzz,
        random::{self, pick},
    },
    redact::{Place, Secrets},
    store::State,
    wire::{Json, Method, Object, RpcError},
};

/// Each secret contains a `Q`, which the random JSON never contains.
const SECRETS: [&str; 12] = [
    r#""a knQwn/value""#,
    r#""\u006bn\u0051wn\/value""#,
    r#"{"knQwn/value": 1}"#,
    r#"{"Api-Key": ["Q", {"Q": 1}]}"#,
    r#"{"api_key_2": "Q"}"#,
    r#"{"p\u0061ssword" : "Q"}"#,
    r#"["--token", "Q"]"#,
    r#"{"name": "Cookie", "value": "Q"}"#,
    r#""\nghp_QQQQQQQQQQQQQQQQQQQQ""#,
    r#""https://me:Q@example.com/?sig=Q""#,
    r#""{\"client_secret\": \"Q Q\"}""#,
    r#""密码：Q""#,
];

fn redactor(config: &str) -> Redactor {
    let secrets = Arc::new(Secrets::default());
    secrets.add_configured(["knQwn/value"]);
    Redactor { settings: toml::from_str(config).unwrap(), secrets }
}

fn copy(redactor: &Redactor, json: &str) -> String {
    let mut out = Vec::new();
    copy_json(&redactor.masker(None), json, Place::Argument, &mut out);
    let copied = String::from_utf8(out).unwrap();
    let is_valid = serde_json::from_str::<&RawValue>(&copied).is_ok();
    assert!(is_valid && copied.len() <= MAX_BYTES, "{json} became {copied}");
    assert_eq!(printable(&copied), copied.replace('\t', " "));
    copied
}

#[test]
fn fuzz_a_copy_without_secrets_means_the_same() {
    // A configured pattern disables all fast paths.
    let redactors = AssertUnwindSafe([redactor(""), redactor("redact = ['Q{99}']")]);
    fuzz(|rng| {
        let text = random::json(rng, " \t");
        let Ok(json) = Json::parse(damaged(rng, text)) else { return };
        for redactor in redactors.iter() {
            let copied = copy(redactor, json.as_str());
            if let Some(value) = json.decode::<Value>().filter(|_| !copied.contains('…')) {
                assert_eq!(serde_json::from_str::<Value>(&copied).unwrap(), value);
            }
        }
    });
}

#[test]
fn fuzz_no_secret_shows_wherever_it_stands() {
    let redactor = AssertUnwindSafe(redactor(""));
    fuzz(|rng| {
        let mut json = pick(rng, &SECRETS).to_owned();
        for _ in 0..pick(rng, &[0, 1, 1, 2, 3, 70]) {
            let other = match rng.u8(..8) {
                // Padding that almost fills the copy, or that goes far past its limit.
                0 => format!(r#""{}""#, ".".repeat(rng.usize(MAX_BYTES - 200..MAX_BYTES - 80))),
                1 => format!("0{}", " ".repeat(rng.usize(4 * MAX_BYTES - 40..4 * MAX_BYTES))),
                2 | 3 => random::json(rng, " \t"),
                _ => "0".into(),
            };
            json = match rng.u8(..3) {
                0 => format!("[{other},{json}]"),
                1 => format!("[{json},{other}]"),
                _ => format!(r#"{{"a":{other},"b":{json}}}"#),
            };
        }
        let copied = copy(&redactor, &json);
        assert!(!copied.contains('Q'), "{json} became {copied}");
    });
}

/// A call and its end, with random text wherever a caller or a server chooses it.
fn records(rng: &mut Rng, redactor: &Redactor) -> (String, [Record; 2]) {
    let [user, client, tool, error] = [(); 4].map(|()| Json::parse(random::string(rng)).unwrap());
    let [user, client, tool] =
        [user, client, tool].map(|json| json.decode::<String>().unwrap_or_default());
    let arguments = Json::parse(random::json(rng, " \t\r\n")).unwrap();
    let call = CallDetails {
        resumes: None,
        is_refused: false,
        is_hidden: false,
        user: &user,
        user_added: Timestamp::UNIX_EPOCH,
        client: &client,
        project: Some(tool.as_ref()),
        profile: None,
        server: Some(""),
        method: &Method::CallTool,
        tool: &tool,
        arguments: Some(&arguments),
        trace_id: Some(&client),
    };
    let now = Timestamp::now();
    let id = CallId::new(now, 0);
    let reply = Err(RpcError(Object::new().with("message", error).with("data", arguments.clone())));
    let end =
        Record::end(now, id, Outcome::Error).with_reply(&reply, redactor, || redactor.masker(None));
    let records = [Record::call(now, id, &call, redactor, &redactor.masker(None)), end];
    (user, records)
}

#[test]
fn fuzz_a_line_reads_back_and_any_damage_breaks_the_chain() {
    let dir = tempfile::tempdir().unwrap();
    let key = Folder::of(&State::open(dir.path().into()).unwrap()).key();
    let segment = "2027-01-31.1a3592a4c1e7f0d2.0001.jsonl".parse().unwrap();
    let redactor = AssertUnwindSafe(redactor("results = true"));
    fuzz(|rng| {
        let (user, records) = records(rng, &redactor);
        let [mut writer, mut reader] = [(); 2].map(|()| Chain::new(key, &segment));
        for (number, record) in (1..).zip(records) {
            let mut line = Vec::new();
            writer.seal(&record.text, &mut line);
            assert_eq!(line.iter().position(|byte| b"\r\n".contains(byte)), Some(line.len() - 1));
            let read = Line::parse(&line).unwrap().user;
            assert!(read.is_none_or(|read| user.starts_with(read.trim_end_matches('…'))));
            assert_eq!(sequence_number(&line), Some(number));

            let found = damaged(rng, line.clone());
            // Parsing a damaged line may give any result, but must not hang or panic.
            let _ = (Line::parse(&found), sequence_number(&found));
            assert_eq!(reader.continues_with(&found), found == line);
            if found != line {
                return;
            }
        }
    });
}
