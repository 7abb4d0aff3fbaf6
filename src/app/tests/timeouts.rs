//! The two limits on a call: its server's `timeout`, and `limits.call_time`.

use tokio::time::Instant;

use super::*;

const LIMITS: &str = "servers.p.timeout = '1m'\nlimits.call_time = '10m'";
const NO_PROGRESS: &str =
    "Server `p` failed: the call made no progress within its `timeout` (1m), and was cancelled";
const TOO_LONG: &str =
    "Server `p` failed: the call outlasted limits.call_time (10m), and was cancelled";

fn with_progress_token() -> Value {
    json!({ "_meta": { "progressToken": "mine" } })
}

/// Makes the server report progress every 50 seconds, this many times.
async fn report_progress(call: &TestRequest, times: u32) {
    let token = param(call, "_meta")["progressToken"].take();
    for progress in 0..times {
        sleep_seconds(50).await;
        call.peer.notify(Method::Progress, json!({ "progressToken": token, "progress": progress }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_without_progress_is_cancelled_after_its_servers_timeout() {
    let fixture = Fixture::new(Era::Legacy, LIMITS);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    let pending = client.call(json!({}));
    let call = fixture.server.next_request().await;
    assert_eq!(text_of(pending).await, NO_PROGRESS);
    assert_eq!(began.elapsed().as_secs(), 60);

    let cancellation = fixture.server.next_notification().await;
    assert_eq!(cancellation.method, Method::Cancelled);
    assert_eq!(cancellation.params.get("requestId"), Some(&call.id));
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}

#[tokio::test(start_paused = true)]
async fn each_progress_report_restarts_the_servers_timeout() {
    let fixture = Fixture::new(Era::Legacy, LIMITS);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    let pending = client.call(with_progress_token());
    report_progress(&fixture.server.next_request().await, 3).await;
    assert_eq!(text_of(pending).await, NO_PROGRESS);
    assert_eq!(began.elapsed().as_secs(), 3 * 50 + 60);
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}

#[tokio::test(start_paused = true)]
async fn call_time_ends_a_call_that_keeps_reporting_progress() {
    let fixture = Fixture::new(Era::Legacy, LIMITS);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    let pending = client.call(with_progress_token());
    report_progress(&fixture.server.next_request().await, 11).await;
    assert_eq!(text_of(pending).await, TOO_LONG);
    assert_eq!(began.elapsed().as_secs(), 600);
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_the_users_answer_does_not_count_against_the_servers_timeout() {
    let fixture = Fixture::new(Era::Legacy, LIMITS);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    let pending = client.call(json!({}));
    ask(&fixture.server.next_request().await, "ask");
    let request = client.next_request().await;
    sleep_seconds(200).await;
    client.answer(&request);
    fixture.server.reply_to("ask").await.unwrap();

    // The server gets its whole timeout after the answer, and no more.
    assert_eq!(text_of(pending).await, NO_PROGRESS);
    assert_eq!(began.elapsed().as_secs(), 200 + 60);
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_the_users_answer_counts_against_call_time() {
    let fixture = Fixture::new(Era::Legacy, LIMITS);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    let pending = client.call(json!({}));
    ask(&fixture.server.next_request().await, "ask");
    assert_eq!(text_of(pending).await, TOO_LONG);
    assert_eq!(began.elapsed().as_secs(), 600);
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_sent_if_its_servers_start_outlasts_call_time() {
    let fixture = Fixture::new(Era::Legacy, "limits.call_time = '20s'");
    fixture.server.script().connect_delay = Duration::from_secs(30);
    let (client, began) = (fixture.legacy_client(), Instant::now());
    assert_eq!(
        text_of(client.call(json!({}))).await,
        "Not sent. Its server did not start within limits.call_time (20s)"
    );
    assert_eq!(began.elapsed().as_secs(), 20);

    sleep_seconds(20).await;
    assert_eq!((fixture.server.peers().len(), fixture.calls_received()), (1, 0));
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout]);
}
