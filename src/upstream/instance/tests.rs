//! Tests of supervision: when a server is started, stopped and restarted.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::ServerState;
use crate::{
    upstream::testing::{TestInstance, TestServer, run_until_idle},
    wire::{Era, Method, Object},
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn child(settings: &str) -> (TestServer, TestInstance) {
    let server = TestServer::new(Era::Legacy);
    let test = TestInstance::new(&server, Era::Legacy, settings);
    (server, test)
}

/// Waits until the newest connection has closed, and returns how many seconds that took.
async fn seconds_until_closed(server: &TestServer) -> u64 {
    let began = Instant::now();
    server.peer().closed().await;
    began.elapsed().as_secs_f64().round() as u64
}

#[tokio::test(start_paused = true)]
async fn many_waiting_callers_share_one_start() {
    let (server, test) = child("");
    server.script().connect_delay = 3 * SECOND;
    let leases = join_all((0..20).map(|_| test.lease())).await;
    assert!(leases.iter().all(Result::is_ok));
    assert_eq!(server.connects().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn many_waiting_callers_share_one_failed_start() {
    let (server, test) = child("");
    server.script().failing_connects = 1;
    let leases = join_all((0..20).map(|_| test.lease())).await;
    assert!(leases.iter().all(Result::is_err));
    assert_eq!(server.connects().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_up_to_ten_minutes_for_a_child_and_15_seconds_for_a_url() {
    for (server, cap) in
        [(TestServer::new(Era::Legacy), 600), (TestServer::remote(Era::Legacy), 15)]
    {
        let test = TestInstance::new(&server, Era::Legacy, "");
        server.script().failing_connects = 20;
        test.instance.relist();
        sleep(3 * HOUR).await;

        let connects = server.connects();
        assert_eq!(connects.len(), 21);
        for (doublings, pair) in connects.windows(2).enumerate() {
            let full = (SECOND / 4 * (1 << doublings)).min(cap * SECOND);
            // The jitter takes off up to half, and timers round up to a millisecond.
            let allowed = full / 2..=full + Duration::from_millis(2);
            assert!(allowed.contains(&(pair[1] - pair[0])), "{:?}", pair[1] - pair[0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_fails_at_once_during_the_backoff_which_lasts_at_most_30_seconds() {
    let (server, test) = child("");
    server.script().failing_connects = 15;
    test.instance.relist();
    while server.connects().len() < 15 {
        sleep(SECOND).await;
    }
    let began = Instant::now();
    assert!(test.lease().await.is_err());
    assert_eq!((began.elapsed(), server.connects().len()), (Duration::ZERO, 15));

    sleep(30 * SECOND).await;
    assert!(test.lease().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_first_crash_is_restarted_at_once_and_the_second_after_a_backoff() {
    let (server, test) = child("");
    let delay_after_crash = async || {
        test.lease().await.unwrap();
        let (crashed, connects) = (Instant::now(), server.connects().len());
        server.peer().close();
        sleep(SECOND).await;
        server.connects()[connects] - crashed
    };
    assert!(delay_after_crash().await <= Duration::from_millis(1));
    assert!(delay_after_crash().await >= Duration::from_millis(125));
    // A long run resets the count.
    sleep(11 * SECOND).await;
    assert!(delay_after_crash().await <= Duration::from_millis(1));
    assert_eq!(test.instance.health().restarts, 3);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_was_only_listed_stops_after_a_minute() {
    let (server, test) = child("");
    test.instance.relist();
    run_until_idle().await;
    assert_eq!(seconds_until_closed(&server).await, 60);
    sleep(HOUR).await;
    assert_eq!(test.instance.health().state, ServerState::Stopped);
    assert_eq!(server.connects().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_idle_timeout_counts_from_the_end_of_the_last_lease() {
    for (settings, seconds) in
        [("", TestInstance::IDLE_TIMEOUT.as_secs()), ("idle_timeout = '5m'", 300)]
    {
        let (server, test) = child(settings);
        let lease = test.lease().await.unwrap();
        sleep(2 * HOUR + 7 * SECOND).await;
        drop(lease);
        assert_eq!(seconds_until_closed(&server).await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alive_prevents_idle_stops_and_restarts_a_server_that_was_never_called() {
    let (server, test) = child("keep_alive = true");
    test.instance.relist();
    sleep(48 * HOUR).await;
    assert!(!server.peer().is_closed());

    server.peer().close();
    sleep(SECOND).await;
    assert_eq!((test.instance.health().state, server.connects().len()), (ServerState::Running, 2));
}

#[tokio::test(start_paused = true)]
async fn a_retired_instance_stops_as_soon_as_its_call_has_finished() {
    let (server, test) = child("keep_alive = true");
    let lease = test.lease().await.unwrap();
    let (reply, ()) = tokio::join!(lease.request(Method::CallTool, Object::new()), async {
        let request = server.next_request().await;
        test.instance.retire();
        sleep(2 * HOUR).await;
        request.reply(json!({}));
    });
    reply.unwrap().unwrap();

    drop(lease);
    assert_eq!(seconds_until_closed(&server).await, 0);
    sleep(HOUR).await;
    assert_eq!(server.connects().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_start_fails_after_start_timeout_whichever_step_hangs() {
    for step in [Method::Initialize, Method::ListTools] {
        let (server, test) = child("start_timeout = '7s'");
        server.script().manual = vec![step];
        let began = Instant::now();
        let failure = test.lease().await.err().unwrap();
        assert_eq!(failure.to_string(), "it did not start within its start_timeout (7s)");
        assert_eq!(began.elapsed().as_secs(), 7);
        assert_eq!(seconds_until_closed(&server).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_stays_silent_after_a_timed_out_call_is_restarted() {
    let (server, test) = child("start_timeout = '7s'");
    server.script().manual = vec![Method::Ping];
    test.lease().await.unwrap().check_for_hang();
    assert_eq!(seconds_until_closed(&server).await, 7);
    sleep(SECOND).await;
    assert!(test.instance.health().last_error.unwrap().to_string().starts_with("it hung"));
    assert_eq!(server.connects().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_ignores_the_ping_but_sends_something_is_not_hung() {
    let (server, test) = child("start_timeout = '7s'");
    server.script().manual = vec![Method::Ping];
    test.lease().await.unwrap().check_for_hang();
    server.next_request().await.peer.notify(Method::Progress, json!({}));
    sleep(60 * SECOND).await;
    assert!(!server.peers()[0].is_closed());
}
