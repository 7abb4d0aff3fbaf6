use futures_util::FutureExt;
use http_body_util::BodyExt;
use tokio::{sync::oneshot, time::Instant};

use super::*;
use crate::{
    quota::Quota,
    wire::{Json, Object, Reply, RpcError},
};

const BOTH: &str = "application/json, text/event-stream";
const REPLY: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

fn message(id: u32, reply: Reply) -> Message {
    Message::Response { id: Json::of(&id), reply }
}

/// Returns a request that replies after `seconds`, and a receiver that fails if it is cancelled.
fn reply_after(seconds: u64, reply: Reply) -> (ResponseFuture, oneshot::Receiver<()>) {
    let (finish, finished) = oneshot::channel();
    let work = async move {
        sleep(Duration::from_secs(seconds)).await;
        let _ = finish.send(());
        Some(message(1, reply))
    };
    (work.boxed(), finished)
}

/// Returns the future of the HTTP response, and the queue for messages that precede the reply.
fn serve(
    work: ResponseFuture,
    accept: &'static str,
    era: Era,
) -> (impl Future<Output = Response>, Arc<Queue>) {
    let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(accept))]);
    let (accepted, share) = (Accepted::from_headers(&headers), Quota::default().share(&"a".into()));
    let sink = accepted.sink(&share);
    let queue = sink.queue.clone();
    (for_request(work, sink, accepted, era, share.reserve(0).into()), queue)
}

async fn text(response: Response) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

fn event(json: &str) -> String {
    format!("event: message\ndata: {json}\n\n")
}

#[tokio::test(start_paused = true)]
async fn a_reply_before_the_first_keep_alive_is_plain_json() {
    let (response, _) = serve(reply_after(14, Ok(Object::new())).0, BOTH, Era::Modern);
    assert_eq!(text(response.await).await, REPLY);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_becomes_a_stream_with_keep_alives() {
    let started = Instant::now();
    let response = serve(reply_after(50, Ok(Object::new())).0, BOTH, Era::Modern).0.await;
    assert_eq!(started.elapsed(), KEEP_ALIVE_INTERVAL);
    assert_eq!(text(response).await, format!(":\n\n:\n\n{}", event(REPLY)));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_message_opens_the_stream_at_once_and_comes_first() {
    let started = Instant::now();
    let (response, queue) = serve(reply_after(5, Ok(Object::new())).0, BOTH, Era::Legacy);
    queue.push(message(7, Ok(Object::new())));
    let response = response.await;
    assert_eq!(started.elapsed(), Duration::ZERO);
    assert_eq!(text(response).await, event(&REPLY.replace('1', "7")) + &event(REPLY));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_accepts_no_stream_gets_json_however_long_it_takes() {
    let work = reply_after(3600, Ok(Object::new())).0;
    let (response, queue) = serve(work, "application/json", Era::Modern);
    assert!(queue.is_closed());
    assert_eq!(text(response.await).await, REPLY);
}

#[tokio::test(start_paused = true)]
async fn only_the_modern_era_maps_an_error_to_a_status() {
    for (era, status) in [(Era::Modern, StatusCode::NOT_FOUND), (Era::Legacy, StatusCode::OK)] {
        let work = reply_after(1, Err(RpcError::method_not_found("x"))).0;
        assert_eq!(serve(work, "text/event-stream", era).0.await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_cancels_a_modern_request_but_not_a_legacy_one() {
    // The client disconnects before the stream has opened, or after.
    for wait in [KEEP_ALIVE_INTERVAL / 2, KEEP_ALIVE_INTERVAL * 2] {
        for (era, finishes) in [(Era::Modern, false), (Era::Legacy, true)] {
            let (work, finished) = reply_after(60, Ok(Object::new()));
            let (response, queue) = serve(work, BOTH, era);
            drop(timeout(wait, response).await);
            assert!(queue.is_closed());
            assert_eq!(finished.await.is_ok(), finishes, "{era:?} after {wait:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_keeps_running_while_its_client_does_not_read() {
    let (work, finished) = reply_after(60, Ok(Object::new()));
    let _unread = serve(work, BOTH, Era::Modern).0.await;
    timeout(Duration::from_secs(60), finished).await.unwrap().unwrap();
}
