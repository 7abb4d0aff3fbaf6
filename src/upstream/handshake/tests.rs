//! Tests of the order of opening requests, and of the fallbacks when one fails.

use rmcp::model::ErrorCode;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    upstream::testing::{Peer, TestInstance, TestServer},
    wire::{
        Era::{self, Legacy, Modern},
        Method::{self, Discover, Initialize, ListTools},
        Revision, RpcError,
    },
};

async fn agreed_era(test: &TestInstance) -> Era {
    test.lease().await.unwrap().revision.era()
}

/// The requests on each connection.
fn requests(server: &TestServer) -> Vec<Vec<Method>> {
    server.peers().iter().map(Peer::methods).collect()
}

#[tokio::test(start_paused = true)]
async fn a_legacy_caller_never_probes_a_server_that_accepts_initialize() {
    let server = TestServer::new(Legacy);
    server.script().eras.push(Modern);
    assert_eq!(agreed_era(&TestInstance::new(&server, Legacy, "")).await, Legacy);
    assert_eq!(requests(&server), [[Initialize, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_initialize_is_probed_and_its_next_start_probes_first() {
    let server = TestServer::new(Modern);
    let test = TestInstance::new(&server, Legacy, "");
    assert_eq!(agreed_era(&test).await, Modern);
    sleep(2 * TestInstance::IDLE_TIMEOUT).await;
    assert_eq!(agreed_era(&test).await, Modern);
    assert_eq!(
        requests(&server),
        [vec![Initialize, Discover, ListTools], vec![Discover, ListTools]]
    );
}

#[tokio::test(start_paused = true)]
async fn an_unknown_child_gets_initialize_before_the_probe() {
    let server = TestServer::new(Legacy);
    assert_eq!(agreed_era(&TestInstance::new(&server, Modern, "")).await, Legacy);
    assert_eq!(requests(&server), [[Initialize, Discover, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_child_with_both_eras_is_restarted_for_a_modern_caller() {
    let server = TestServer::new(Legacy);
    server.script().eras.push(Modern);
    assert_eq!(agreed_era(&TestInstance::new(&server, Modern, "")).await, Modern);
    assert_eq!(requests(&server), [[Initialize, Discover], [Discover, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_crashes_on_the_probe_is_restarted_and_not_probed_again() {
    let server = TestServer::new(Legacy);
    server.script().manual = vec![Discover];
    let test = TestInstance::new(&server, Modern, "");
    let crash = async { server.next_request().await.peer.close() };
    assert_eq!(tokio::join!(agreed_era(&test), crash).0, Legacy);
    assert_eq!(requests(&server), [[Initialize, Discover], [Initialize, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_remote_server_that_does_not_know_the_probe_gets_initialize_on_the_same_connection() {
    let server = TestServer::remote(Legacy);
    assert_eq!(agreed_era(&TestInstance::new(&server, Modern, "")).await, Legacy);
    assert_eq!(requests(&server), [[Discover, Initialize, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_remote_server_that_ignores_the_probe_gets_a_new_connection_after_five_seconds() {
    let server = TestServer::remote(Legacy);
    server.script().manual = vec![Discover];
    let began = Instant::now();
    assert_eq!(agreed_era(&TestInstance::new(&server, Modern, "")).await, Legacy);
    assert_eq!(began.elapsed().as_secs(), 5);
    assert_eq!(requests(&server), [vec![Discover], vec![Initialize, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn the_probe_is_repeated_if_its_error_lists_the_modern_revision() {
    let server = TestServer::remote(Modern);
    server.script().manual = vec![Discover];
    let test = TestInstance::new(&server, Modern, "");
    let refuse_once = async {
        let probe = server.next_request().await;
        server.script().manual.clear();
        let error = RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "unsupported");
        probe.fail(error.with_data(json!({ "supported": [Revision::MODERN.as_str()] })));
    };
    assert_eq!(tokio::join!(agreed_era(&test), refuse_once).0, Modern);
    assert_eq!(requests(&server), [[Discover, Discover, ListTools]]);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_revision_never_falls_back_to_the_other_era() {
    let cases =
        [(Revision::MODERN, Legacy, Discover), (Revision::NEWEST_LEGACY, Modern, Initialize)];
    for (pin, era, method) in cases {
        let server = TestServer::new(era);
        let test = TestInstance::new(&server, era, &format!("protocol = '{pin}'"));
        let failure = test.lease().await.err().unwrap().to_string();
        assert!(failure.starts_with(&format!("it refused {method}")), "{failure}");
        assert_eq!(requests(&server), [[method]]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_fallback_connector_is_tried_last_and_its_failure_does_not_hide_the_first() {
    let (server, fallback) = (TestServer::remote(Legacy), TestServer::remote(Legacy));
    server.script().eras.clear();
    server.script().fallback = Some(fallback.clone());
    assert_eq!(agreed_era(&TestInstance::new(&server, Legacy, "")).await, Legacy);
    assert_eq!(requests(&server), [[Initialize, Discover]]);
    assert_eq!(requests(&fallback), [[Initialize, ListTools]]);

    fallback.script().failing_connects = 1;
    let failure = TestInstance::new(&server, Legacy, "").lease().await.err().unwrap();
    assert!(failure.to_string().starts_with("it refused initialize"), "{failure}");
}
