//! Seeded properties of the wire and of names.

mod random;

use std::collections::HashSet;

use fastrand::Rng;
use proptest::{
    collection::hash_set,
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::support::*;

fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(7717), ..Config::default() });
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[tokio::test]
async fn any_payload_comes_through_the_gateway_unchanged_both_ways() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    for (client, spaces) in
        [(sandbox.stdio(LEGACY).await, " \t"), (endpoint.client(LEGACY).await, " \t\r\n")]
    {
        let mut rng = Rng::with_seed(7717);
        for _ in 0..100 {
            let payload = random::json(&mut rng, spaces);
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
