//! Tests of which call owns a server request.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::http::HeaderMap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::{Exchange, Link, Outgoing, ServerEvent, SourceRequest, Transport};
use crate::{
    identity::{Requester, SessionId},
    upstream::{
        Failure, Lease,
        testing::{TestInstance, TestServer, run_until_idle},
    },
    wire::{Era, Method, Object},
};

const ALICE: Requester = Requester { session: Some(SessionId(1)), era: Era::Legacy };
const BOB: Requester = Requester { session: Some(SessionId(2)), era: Era::Legacy };
const MODERN: Requester = Requester { session: Some(SessionId(3)), era: Era::Modern };
const SESSIONLESS: Requester = Requester { session: None, era: Era::Modern };

#[derive(Debug, PartialEq)]
enum Owner {
    /// The call at this index.
    Call(usize),
    Session(SessionId),
    Refused,
}

struct Fixture {
    server: TestServer,
    test: TestInstance,
}

struct Call {
    exchange: Exchange,
    _lease: Lease,
}

impl Fixture {
    fn new(settings: &str) -> Self {
        let server = TestServer::new(Era::Legacy);
        Self { test: TestInstance::new(&server, Era::Legacy, settings), server }
    }

    /// Starts a call, which the server reads and does not answer.
    async fn call(&self, requester: Requester) -> Call {
        let instance = &self.test.instance;
        let lease = instance.lease(requester).await.unwrap();
        let (share, headers) = (instance.share(), HeaderMap::new());
        let mut exchange =
            lease.relay(Method::CallTool, requester, share, headers, |_| Object::new());
        assert!(exchange.next().now_or_never().is_none());
        self.server.next_request().await;
        Call { exchange, _lease: lease }
    }

    /// Sends an elicitation from the server. Whoever gets it answers it.
    async fn owner(&self, calls: &mut [Call]) -> Owner {
        self.server.peer().request("elicitation", Method::Elicit, json!({}));
        run_until_idle().await;
        let unsolicited = self.test.unsolicited.0.lock().pop();
        let mut delivered = unsolicited.map(|(session, event)| (Owner::Session(session), event));
        for (index, call) in calls.iter_mut().enumerate() {
            if let Some(event) = call.exchange.next().now_or_never() {
                assert!(delivered.replace((Owner::Call(index), event.unwrap())).is_none());
            }
        }
        let Some((owner, ServerEvent::Request(request))) = delivered else {
            self.server.reply_to("elicitation").await.unwrap_err();
            return Owner::Refused;
        };
        request.answer(Ok(Object::new()));
        self.server.reply_to("elicitation").await.unwrap();
        owner
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_call_in_flight_owns_a_server_request() {
    for requester in [ALICE, MODERN, SESSIONLESS] {
        let fixture = Fixture::new("");
        let mut calls = [fixture.call(requester).await];
        assert_eq!(fixture.owner(&mut calls).await, Owner::Call(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_request_is_refused_while_two_sessions_have_calls() {
    let fixture = Fixture::new("");
    let mut calls = [fixture.call(ALICE).await, fixture.call(BOB).await];
    assert_eq!(fixture.owner(&mut calls).await, Owner::Refused);
}

#[tokio::test(start_paused = true)]
async fn only_a_legacy_session_gets_a_server_request_during_two_of_its_calls() {
    for (requester, owner) in [(ALICE, Owner::Call(0)), (MODERN, Owner::Refused)] {
        let fixture = Fixture::new("");
        let mut calls = [fixture.call(requester).await, fixture.call(requester).await];
        assert_eq!(fixture.owner(&mut calls).await, owner);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_keeps_server_requests_from_other_clients_for_30_seconds() {
    // Two requesters without a session may be different clients.
    for (first, second) in [(ALICE, BOB), (SESSIONLESS, SESSIONLESS)] {
        let fixture = Fixture::new("");
        drop(fixture.call(first).await);
        let mut calls = [fixture.call(second).await];
        sleep(Duration::from_secs(29)).await;
        assert_eq!(fixture.owner(&mut calls).await, Owner::Refused);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(fixture.owner(&mut calls).await, Owner::Call(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_does_not_keep_server_requests_from_its_own_client() {
    let fixture = Fixture::new("");
    drop(fixture.call(MODERN).await);
    assert_eq!(fixture.server.next_notification().await.method, Method::Cancelled);
    let mut calls = [fixture.call(MODERN).await];
    assert_eq!(fixture.owner(&mut calls).await, Owner::Call(0));
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_keeps_server_requests_from_other_clients_for_30_seconds() {
    let fixture = Fixture::new("");
    let mut calls = [fixture.call(MODERN).await, fixture.call(BOB).await];
    calls[0].exchange.set_parked(true);
    sleep(Duration::from_secs(29)).await;
    assert_eq!(fixture.owner(&mut calls).await, Owner::Refused);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(fixture.owner(&mut calls).await, Owner::Call(1));

    calls[0].exchange.set_parked(false);
    assert_eq!(fixture.owner(&mut calls).await, Owner::Refused);
}

#[tokio::test(start_paused = true)]
async fn among_one_clients_calls_a_running_one_is_preferred_and_then_the_last_parked() {
    let fixture = Fixture::new("");
    let mut calls = [fixture.call(MODERN).await, fixture.call(MODERN).await];
    calls[0].exchange.set_parked(true);
    assert_eq!(fixture.owner(&mut calls).await, Owner::Call(1));
    calls[1].exchange.set_parked(true);
    assert_eq!(fixture.owner(&mut calls).await, Owner::Call(1));
}

#[tokio::test(start_paused = true)]
async fn an_unsolicited_request_goes_to_a_legacy_session_only_if_it_is_the_sole_client() {
    let fixture = Fixture::new("");
    fixture.test.instance.lease(ALICE).await.unwrap();
    assert_eq!(fixture.owner(&mut []).await, Owner::Session(SessionId(1)));
    fixture.test.instance.lease(BOB).await.unwrap();
    assert_eq!(fixture.owner(&mut []).await, Owner::Refused);
}

#[tokio::test(start_paused = true)]
async fn a_shared_servers_requests_and_logs_reach_no_client() {
    let fixture = Fixture::new("scope = 'shared'");
    let mut calls = [fixture.call(ALICE).await];
    assert_eq!(fixture.owner(&mut calls).await, Owner::Refused);

    fixture.server.peer().notify(Method::Log, json!({ "level": "info", "data": "private" }));
    run_until_idle().await;
    assert!(calls[0].exchange.next().now_or_never().is_none());
    assert!(fixture.test.unsolicited.0.lock().is_empty());
}

/// A transport that keeps the source of each request, as HTTP does to read its response.
#[derive(Default)]
struct Sources(Mutex<Vec<SourceRequest>>);

#[async_trait]
impl Transport for Sources {
    async fn send(self: Arc<Self>, _: Arc<Link>, outgoing: Outgoing) -> Result<(), Failure> {
        self.0.lock().extend(outgoing.source);
        Ok(())
    }

    fn needs_cancellation(&self, _: bool) -> bool {
        false
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_request_on_a_calls_http_response_belongs_to_that_call() {
    let fixture = Fixture::new("");
    let sources = Arc::<Sources>::default();
    let link = Link::new(&fixture.test.lease().await.unwrap().link.context, sources.clone());
    let [mut alices, mut bobs] = [ALICE, BOB].map(|requester| {
        let (requester, headers) = (Some(requester), HeaderMap::new());
        let mut exchange =
            Exchange::start(&link, Method::CallTool, requester, None, headers, |_| Object::new());
        assert!(exchange.next().now_or_never().is_none());
        exchange
    });

    let bobs_source = sources.0.lock().pop();
    let request = r#"{"jsonrpc":"2.0","id":1,"method":"elicitation/create","params":{}}"#;
    link.receive(&request.into(), bobs_source.as_ref()).await;
    assert!(matches!(bobs.next().now_or_never(), Some(Ok(ServerEvent::Request(_)))));
    assert!(alices.next().now_or_never().is_none());
}
