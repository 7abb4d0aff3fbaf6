//! Seeded properties of the wire and of names.

use std::{collections::HashSet, io::Cursor};

use bytes::Bytes;
use bytesize::ByteSize;
use mcpbay::wire::{Frame, Json, LineReader, headers};
use proptest::{
    collection::{hash_set, vec},
    prelude::*,
    sample::Index,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json, value::RawValue};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::support::*;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7717), failure_persistence: None, ..Config::default() }
}

fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::new(seeded(1));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// JSON text with every kind of token, spaced at random from `spaces`.
fn json_text(spaces: &'static str) -> impl Strategy<Value = String> {
    const STRING: &str =
        r#""([ -!#-\[\]-~]{1,40}|[é中😀\u2028]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){0,6}""#;
    const NUMBER: &str = r"-?(0|[1-9][0-9]{0,35})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?";
    prop_oneof![STRING, NUMBER, "true|false|null"].prop_recursive(4, 24, 4, move |value| {
        let item =
            (spaces, value, spaces).prop_map(|(a, value, b)| format!("{a}{value}{b}")).boxed();
        let member = (spaces, STRING, spaces, item.clone())
            .prop_map(|(a, key, b, item)| format!("{a}{key}{b}:{item}"));
        prop_oneof![
            vec(item, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_scanner_accepts_just_what_serde_json_does(text in json_text("[ \t\r\n]{0,2}"), damage in vec((any::<Index>(), any::<Option<u8>>()), 0..3)) {
        let mut bytes = text.into_bytes();
        for (at, byte) in damage {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..(at + 1).min(bytes.len()), byte);
        }
        let expected = serde_json::from_slice::<&RawValue>(&bytes).ok().map(|raw| raw.get().replace(['\r', '\n'], " "));
        prop_assert_eq!(Json::parse(bytes.clone()).ok().map(|json| json.to_string()), expected);
    }

    #[test]
    fn escapes_are_read_alike_wherever_a_block_ends(text in r#"(\\\\|\\["n/]|\\u005c|[nu]){0,60}"#, flaw in r#"[\\"\t]?"#, at in any::<Index>()) {
        let (before, after) = text.split_at(at.index(text.len() + 1));
        for indent in 0..32 {
            let string = format!(r#""{:indent$}{before}{flaw}{after}""#, "");
            prop_assert_eq!(Json::parse(string.clone()).is_ok(), serde_json::from_str::<&RawValue>(&string).is_ok(), "{}", string);
        }
    }

    #[test]
    fn a_payload_comes_through_however_it_is_split(payloads in vec(json_text("[ \t]{0,2}"), 1..4), cuts in vec(any::<Index>(), 0..12)) {
        let lines: Vec<_> = payloads.iter().map(|payload| format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"x":{payload}}}}}"#)).collect();
        let stream = lines.join("\r\n\n").into_bytes();
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).chain([0, stream.len()]).collect();
        cuts.sort_unstable();
        let pieces = cuts.windows(2).map(|cut| Cursor::new(stream[cut[0]..cut[1]].to_vec()));
        let pipe = pieces.fold(Box::new(tokio::io::empty()) as Box<dyn AsyncRead + Unpin>, |pipe, piece| Box::new(pipe.chain(piece)));

        let mut reader = LineReader::new(pipe);
        let mut next = || futures_util::FutureExt::now_or_never(reader.next(ByteSize::mib(1))).unwrap().map(Result::unwrap);
        for line in lines {
            let read: Bytes = next().unwrap();
            let Frame::Single(message) = Frame::parse(&read, 128).unwrap() else { panic!("a batch") };
            prop_assert_eq!(message.to_json().to_string(), line);
        }
        prop_assert!(next().is_none());
    }

    #[test]
    fn any_text_survives_a_header(text in r"(?s) ?(=\?base64\?)?.{0,12}(\?=)?\t?") {
        let value = headers::encode(&text);
        prop_assert_eq!(headers::decode(value.to_str().unwrap()).unwrap(), text);
    }
}

#[tokio::test]
async fn any_payload_comes_through_the_gateway_unchanged_both_ways() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    for (client, spaces) in [
        (sandbox.stdio(LEGACY).await, "[ \t]{0,2}"),
        (endpoint.client(LEGACY).await, "[ \t\r\n]{0,2}"),
    ] {
        for payload in samples(json_text(spaces), 100) {
            let on_one_line = payload.replace(['\r', '\n'], " ");
            let call = client.compose(
                "tools/call",
                json!({ "name": "p__echo", "arguments": { "x": "PAYLOAD" } }),
            );
            let echoed: Value = serde_json::from_str(
                &client.exchange(call.to_string().replace(r#""PAYLOAD""#, &payload)).await,
            )
            .unwrap();
            assert_eq!(
                text(&echoed),
                format!(r#"{{"name":"echo","arguments":{{"x":{on_one_line}}}}}"#)
            );

            let result = format!(r#"{{"content":[],"structuredContent":{{"x":{on_one_line}}}}}"#);
            let call = client.compose(
                "tools/call",
                json!({ "name": "p__raw", "arguments": { "result": result } }),
            );
            assert_contains(client.exchange(call).await, &result);
        }
    }
}

#[tokio::test]
async fn names_and_uris_lead_back_to_their_owner() {
    let servers = hash_set("[ab1][ab_.é-]{0,3}", 4);
    let names = hash_set("[aB_. 中-]{1,3}(x{50})?[ab]?", 8);
    let uris = hash_set(r"(ui://|https://|file:///|a\+b:|memo:)[ab/+中]{1,3}", 8);
    for (servers, names, uris) in samples((servers, names, uris), 6) {
        let [servers, names, uris] = [servers, names, uris].map(Vec::from_iter);
        let sandbox = Sandbox::new();
        sandbox.configure(
            &servers
                .iter()
                .map(|server| sandbox.puppet(server, json!({ "tools": names, "resources": uris })))
                .collect::<String>(),
        );
        let client = sandbox.stdio(LEGACY).await;
        let owners = |items: &[String]| {
            servers
                .iter()
                .flat_map(|server| items.iter().map(move |item| format!("{server}:{item}")))
                .collect::<Vec<_>>()
        };

        let (mut reached, mut folded) = (Vec::new(), HashSet::new());
        for tool in client.tools().await {
            assert!(
                tool.len() <= 48 && folded.insert(tool.to_lowercase().replace(['_', '-'], "")),
                "{tool}"
            );
            reached.push(client.ask(&tool).await);
        }
        assert_eq!(reached, owners(&names));

        reached.clear();
        for uri in
            column(&client.request("resources/list", json!({})).await["result"]["resources"], "uri")
        {
            reached.extend(column(&client.request("resources/read", json!({ "uri": uri })).await["result"]["contents"], "text"));
        }
        assert_eq!(reached, owners(&uris));
    }
}
