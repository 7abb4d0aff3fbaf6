//! The default timings, on a clock that the tests move by hand. The children are real.

use std::{sync::Arc, time::Duration};

use mcpbay::{
    app::{App, Options, RunMode},
    config::Location,
    gateway::{Caller, Client, ClientSink},
    identity::Access,
    store::State,
    wire::{Json, Method, Request, Revision},
};
use serde_json::{Value, json};

use crate::support::*;

async fn open(sandbox: &Sandbox, mode: RunMode) -> Arc<App> {
    let location = Location::find(Some(sandbox.path("gateway.toml"))).unwrap();
    let (config, state) = (location.load().unwrap(), State::open(sandbox.path("state")).unwrap());
    App::start(Options { location, mode, profile: None }, config, state).await
}

async fn request(app: &App, method: Method, params: Value) -> Value {
    request_of(&app.gateway.internal_caller(Access::local(None), "test"), app, method, params).await
}

async fn request_of(caller: &Caller, app: &App, method: Method, params: Value) -> Value {
    let params = Json::from(params).object().unwrap();
    let result = app.gateway.handle(caller, Request { id: 1.into(), method, params }).await;
    json!({ "result": result.unwrap().to_json().decode::<Value>() })
}

async fn pid(app: &App) -> u32 {
    text(&request(app, Method::CallTool, json!({ "name": "p__pid" })).await).parse().unwrap()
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
    let app = open(&sandbox, RunMode::Personal).await;
    let download = async {
        eventually("it was started", async || sandbox.starts("p").pop()).await;
        pass(45).await;
    };
    let (listed, ()) = tokio::join!(request(&app, Method::ListTools, json!({})), download);
    assert_eq!(listed["result"]["tools"], json!([]));
    sandbox.cue("p");
    assert_eq!([pid(&app).await], *sandbox.starts("p"));
    app.stop().await;
}

#[tokio::test]
async fn a_child_that_was_only_listed_stops_after_a_minute_and_is_listed_again_after_ten() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let app = open(&sandbox, RunMode::Service).await;
    request(&app, Method::ListTools, json!({})).await;
    skip(61).await;
    until_exited(sandbox.starts("p")[0]).await;
    assert_ne!(request(&app, Method::ListTools, json!({})).await["result"]["tools"], json!([]));
    skip(400).await;
    assert_eq!(sandbox.starts("p").len(), 1);
    skip(200).await;
    request(&app, Method::ListTools, json!({})).await;
    sandbox.until_received("p", "tools/list", 2).await;
    app.stop().await;
}

#[tokio::test]
async fn a_child_that_has_served_stays_for_ever_over_stdio_and_eight_idle_hours_over_http() {
    for (mode, stays) in [(RunMode::Personal, true), (RunMode::Service, false)] {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let app = open(&sandbox, mode).await;
        let first = pid(&app).await;
        skip(7 * 3600).await;
        assert_eq!(pid(&app).await, first);
        skip(8 * 3600 + 1).await;
        assert_eq!(pid(&app).await == first, stays);
        app.stop().await;
    }
}

#[tokio::test]
async fn a_remote_server_is_tried_again_however_long_it_is_away() {
    let sandbox = Sandbox::new();
    let mut remote = sandbox.remote_puppet("p", json!({}), 0).await;
    remote.process.kill().await.unwrap();
    sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
    let app = open(&sandbox, RunMode::Personal).await;
    request(&app, Method::ListTools, json!({})).await;
    for _ in 0..100 {
        skip(3600).await;
    }
    let _back = sandbox.remote_puppet("p", json!({}), remote.port()).await;
    skip(16).await;
    sandbox.until_received("p", "tools/list", 1).await;
    app.stop().await;
}

#[tokio::test]
async fn a_question_that_a_client_without_a_session_abandons_blocks_others_for_30_seconds() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let app = open(&sandbox, RunMode::Service).await;
    let capabilities = Json::from(json!({ "elicitation": {} })).object().unwrap();
    let client = Arc::new(Client::new(Revision::MODERN, None, capabilities));
    let share = app.gateway.quota.share(&"local".into());
    let caller = Caller::new(Access::local(None), client, None, share, ClientSink::default());
    let ask = || request_of(&caller, &app, Method::CallTool, json!({ "name": "p__ask" }));
    assert_eq!(ask().await["result"]["resultType"], "input_required");
    assert_contains(text(&ask().await), "known to own this request");
    skip(31).await;
    assert_eq!(ask().await["result"]["resultType"], "input_required");
    app.stop().await;
}
