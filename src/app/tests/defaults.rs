//! The default timings: how long the gateway waits for, keeps and retries a server.

use tokio::time::advance;

use super::*;

/// Makes a call, and returns how many times the server has been started by then.
async fn starts_after_a_call(fixture: &Fixture, client: &TestClient) -> usize {
    let pending = client.call(json!({}));
    finish(&fixture.server.next_request().await);
    assert_eq!(text_of(pending).await, "done");
    fixture.server.connects().len()
}

#[tokio::test(start_paused = true)]
async fn a_first_start_of_45_seconds_is_left_to_finish() {
    let fixture = Fixture::with(TestServer::new(Era::Legacy), RunMode::Personal, "");
    fixture.server.script().connect_delay = Duration::from_secs(45);
    let client = fixture.legacy_client();
    assert_eq!(client.list_tools().await, json!([]));
    assert_eq!(starts_after_a_call(&fixture, &client).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_was_only_listed_stops_after_a_minute_and_no_list_starts_it_again() {
    let fixture = Fixture::new(Era::Legacy, "");
    let (server, client) = (&fixture.server, fixture.legacy_client());
    client.list_tools().await;
    sleep_seconds(59).await;
    assert!(!server.peer().is_closed());
    sleep_seconds(2).await;
    assert!(server.peer().is_closed());

    sleep_seconds(3600).await;
    assert_ne!(client.list_tools().await, json!([]));
    sleep_seconds(10).await;
    assert_eq!(server.connects().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_remote_server_is_listed_again_after_ten_minutes() {
    let fixture = Fixture::with(TestServer::remote(Era::Legacy), RunMode::Service, "");
    let (server, client) = (&fixture.server, fixture.legacy_client());
    client.list_tools().await;
    sleep_seconds(591).await;
    assert_ne!(client.list_tools().await, json!([]));
    sleep_seconds(10).await;
    assert_eq!(server.connects().len(), 1);

    client.list_tools().await;
    sleep_seconds(1).await;
    assert_eq!(server.connects().len(), 2);
    assert!(server.peer().methods().contains(&Method::ListTools));
}

#[tokio::test(start_paused = true)]
async fn a_child_that_has_served_stays_for_ever_over_stdio_and_eight_idle_hours_over_http() {
    for (mode, starts) in [(RunMode::Personal, 1), (RunMode::Service, 2)] {
        let fixture = Fixture::with(TestServer::new(Era::Legacy), mode, "");
        let client = fixture.legacy_client();
        starts_after_a_call(&fixture, &client).await;
        sleep_seconds(8 * 3600 - 1).await;
        assert_eq!(starts_after_a_call(&fixture, &client).await, 1);
        sleep_seconds(8 * 3600 + 1).await;
        assert_eq!(starts_after_a_call(&fixture, &client).await, starts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_remote_server_is_tried_again_however_long_it_is_away() {
    let fixture = Fixture::with(TestServer::remote(Era::Legacy), RunMode::Personal, "");
    let (server, client) = (&fixture.server, fixture.legacy_client());
    server.script().failing_connects = usize::MAX;
    client.list_tools().await;
    // Jumping an hour at a time causes one attempt for each hour, instead of hundreds.
    for _ in 0..100 {
        advance(Duration::from_secs(3600)).await;
        sleep_seconds(1).await;
    }
    server.script().failing_connects = 0;
    sleep_seconds(16).await;
    assert!(server.peer().methods().contains(&Method::ListTools));
}

#[tokio::test(start_paused = true)]
async fn a_question_that_a_client_without_a_session_abandons_blocks_others_for_30_seconds() {
    let fixture = Fixture::new(Era::Legacy, "");
    let (server, client) = (&fixture.server, fixture.modern_client());
    let abandoned = client.call(json!({}));
    ask(&server.next_request().await, "first");
    assert_eq!(result_of(abandoned).await["resultType"], "input_required");

    sleep_seconds(29).await;
    let blocked = client.call(json!({}));
    let call = server.next_request().await;
    ask(&call, "second");
    let refusal = message_of(server.reply_to("second").await.unwrap_err());
    assert!(refusal.contains("known to own this request"), "{refusal}");
    finish(&call);
    assert_eq!(text_of(blocked).await, "done");

    sleep_seconds(2).await;
    let later = client.call(json!({}));
    ask(&server.next_request().await, "third");
    assert_eq!(result_of(later).await["resultType"], "input_required");
}
