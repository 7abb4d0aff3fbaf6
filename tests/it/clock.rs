//! The default timings, on a clock that the tests move by hand. The children are real.

use std::{sync::Arc, time::Duration};

use mcpbay::{
    config::Location,
    gateway::{Access, Caller, Client, Gateway, Tenure},
    store::State,
    wire::{Json, Method, Request, Revision},
};
use serde_json::{Value, json};

use crate::support::*;

fn open(sandbox: &Sandbox, tenure: Tenure) -> Arc<Gateway> {
    let location = Location::find(Some(sandbox.path("gateway.toml"))).unwrap();
    Gateway::new(
        location.clone(),
        location.load().unwrap(),
        State::open(sandbox.path("state")).unwrap(),
        tenure,
    )
}

async fn request(gateway: &Arc<Gateway>, method: Method, params: Value) -> Value {
    request_of(&Caller::internal(Access::local(None), "test"), gateway, method, params).await
}

async fn request_of(
    caller: &Caller,
    gateway: &Arc<Gateway>,
    method: Method,
    params: Value,
) -> Value {
    let params = Json::from(params).object().unwrap();
    let result = gateway.handle(caller, Request { id: 1.into(), method, params }).await;
    json!({ "result": result.unwrap().to_json().decode::<Value>() })
}

async fn pid(gateway: &Arc<Gateway>) -> u32 {
    text(&request(gateway, Method::CallTool, json!({ "name": "p__pid" })).await).parse().unwrap()
}

/// Moves the clock forward in one jump, and runs the tasks that this wakes until they wait again.
///
/// The clock is paused only for the jump, since it would otherwise race past real processes.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    // On a paused clock, a sleep ends only when no other task is ready to run.
    tokio::time::sleep(Duration::from_millis(5)).await;
    tokio::time::resume();
}

/// Moves the clock forward from timer to timer. The gateway takes a jump for a suspension of the
/// process, which does not count against a timeout. Time that passes this way does count.
async fn pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_first_start_of_45_seconds_is_left_to_finish() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["pid"], "starts_on_cue": true }), "");
    let gateway = open(&sandbox, Tenure::Personal);
    let download = async {
        eventually("it was started", async || sandbox.starts("p").pop()).await;
        pass(45).await;
    };
    let (listed, ()) = tokio::join!(request(&gateway, Method::ListTools, json!({})), download);
    assert_eq!(listed["result"]["tools"], json!([]));
    sandbox.cue("p");
    assert_eq!([pid(&gateway).await], *sandbox.starts("p"));
    gateway.stop().await;
}

#[tokio::test]
async fn a_child_that_was_only_listed_stops_after_a_minute_and_is_listed_again_after_ten() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let gateway = open(&sandbox, Tenure::Service);
    request(&gateway, Method::ListTools, json!({})).await;
    skip(61).await;
    until_exited(sandbox.starts("p")[0]).await;
    assert_ne!(request(&gateway, Method::ListTools, json!({})).await["result"]["tools"], json!([]));
    skip(400).await;
    assert_eq!(sandbox.starts("p").len(), 1);
    skip(200).await;
    request(&gateway, Method::ListTools, json!({})).await;
    sandbox.until_received("p", "tools/list", 2).await;
    gateway.stop().await;
}

#[tokio::test]
async fn a_child_that_has_served_stays_for_ever_over_stdio_and_eight_idle_hours_over_http() {
    for (tenure, stays) in [(Tenure::Personal, true), (Tenure::Service, false)] {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let gateway = open(&sandbox, tenure);
        let first = pid(&gateway).await;
        skip(7 * 3600).await;
        assert_eq!(pid(&gateway).await, first);
        skip(8 * 3600 + 1).await;
        assert_eq!(pid(&gateway).await == first, stays);
        gateway.stop().await;
    }
}

#[tokio::test]
async fn a_remote_server_is_tried_again_however_long_it_is_away() {
    let sandbox = Sandbox::new();
    let mut remote = sandbox.remote_puppet("p", json!({}), 0).await;
    remote.process.kill().await.unwrap();
    sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
    let gateway = open(&sandbox, Tenure::Personal);
    request(&gateway, Method::ListTools, json!({})).await;
    for _ in 0..100 {
        skip(3600).await;
    }
    let _back = sandbox.remote_puppet("p", json!({}), remote.port()).await;
    skip(16).await;
    sandbox.until_received("p", "tools/list", 1).await;
    gateway.stop().await;
}

#[tokio::test]
async fn a_question_that_a_client_without_a_session_abandons_blocks_others_for_30_seconds() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let gateway = open(&sandbox, Tenure::Service);
    let capabilities = Json::from(json!({ "elicitation": {} })).object().unwrap();
    let client = Arc::new(Client::new(Revision::MODERN, None, capabilities));
    let caller = Caller { client, ..Caller::internal(Access::local(None), "test") };
    let ask = || request_of(&caller, &gateway, Method::CallTool, json!({ "name": "p__ask" }));
    assert_eq!(ask().await["result"]["resultType"], "input_required");
    assert_contains(text(&ask().await), "known to own this request");
    skip(31).await;
    assert_eq!(ask().await["result"]["resultType"], "input_required");
    gateway.stop().await;
}
