//! Calls that pause for input, and the retries that continue them.

use super::*;

const NOT_PARKED: &str = "That question has been answered, has expired, or was asked by another \
                          gateway. The call was not run again";

fn arguments() -> Value {
    json!({ "path": "a.txt" })
}

/// The `params` of the retry that answers the `input_required` result `paused`.
fn retry(paused: &Value) -> Value {
    json!({
        "arguments": arguments(),
        "requestState": paused["requestState"],
        "inputResponses": { "question": answer() },
    })
}

/// Has a legacy server ask a modern client for input. Returns the call that the server keeps open,
/// and the client's result.
async fn park(fixture: &Fixture, client: &TestClient) -> (TestRequest, Value) {
    let pending = client.call(json!({ "arguments": arguments() }));
    let call = fixture.server.next_request().await;
    ask(&call, "ask");
    let paused = result_of(pending).await;
    assert_eq!(paused["resultType"], "input_required");
    (call, paused)
}

/// Checks that `retry` gives the server its answer, and then gets the result of the parked `call`.
async fn assert_resumes(fixture: &Fixture, call: &TestRequest, retry: Pending) {
    assert_eq!(fixture.server.reply_to("ask").await.unwrap(), object(answer()));
    finish(call);
    assert_eq!(text_of(retry).await, "done");
    assert_eq!(fixture.calls_received(), 1);
}

/// Makes a modern server end a round with a request for input.
fn require_input(call: &TestRequest) {
    let request = json!({ "method": "elicitation/create", "params": elicitation() });
    call.reply(json!({
        "resultType": "input_required",
        "inputRequests": { "question": request },
        "requestState": "the server's state",
    }));
}

/// Has a modern server ask a modern client for input, and returns the client's result.
async fn pause(fixture: &Fixture, client: &TestClient) -> Value {
    let pending = client.call(json!({ "arguments": arguments() }));
    require_input(&fixture.server.next_request().await);
    result_of(pending).await
}

/// Checks that a modern server gets its own state back with the answer, and ends the call.
async fn assert_last_round(fixture: &Fixture, pending: Pending) {
    let call = fixture.server.next_request().await;
    assert_eq!(param(&call, "requestState"), "the server's state");
    assert_eq!(param(&call, "inputResponses"), json!({ "question": answer() }));
    finish(&call);
    assert_eq!(text_of(pending).await, "done");
}

#[tokio::test(start_paused = true)]
async fn an_answer_continues_a_parked_call_in_the_same_audit_row() {
    let fixture = Fixture::new(Era::Legacy, "servers.p.timeout = '1m'");
    let client = fixture.modern_client();
    let (call, paused) = park(&fixture, &client).await;
    assert_eq!(paused["inputRequests"]["question"]["params"], elicitation());
    assert_eq!(fixture.outcomes().await, [Outcome::Paused]);

    // The server's timeout does not run while the call is parked.
    sleep_seconds(300).await;
    assert_resumes(&fixture, &call, client.call(retry(&paused))).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_without_an_answer_is_asked_again() {
    let fixture = Fixture::new(Era::Legacy, "");
    let client = fixture.modern_client();
    let (call, first) = park(&fixture, &client).await;
    let second = result_of(client.call(json!({ "requestState": first["requestState"] }))).await;
    assert_eq!(second["inputRequests"], first["inputRequests"]);

    assert_resumes(&fixture, &call, client.call(retry(&second))).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok]);
}

#[tokio::test(start_paused = true)]
async fn a_second_answer_is_refused_and_does_not_run_the_call_again() {
    let fixture = Fixture::new(Era::Legacy, "");
    let client = fixture.modern_client();
    let (call, paused) = park(&fixture, &client).await;
    assert_resumes(&fixture, &call, client.call(retry(&paused))).await;

    assert_eq!(error_of(client.call(retry(&paused))).await, NOT_PARKED);
    assert_eq!(fixture.calls_received(), 1);
    assert_eq!(fixture.outcomes().await, [Outcome::Ok, Outcome::Denied]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_cannot_change_the_recorded_arguments_of_a_parked_call() {
    let fixture = Fixture::new(Era::Legacy, "");
    let client = fixture.modern_client();
    let (call, paused) = park(&fixture, &client).await;
    let mut changed = retry(&paused);
    changed["arguments"] = json!({ "path": "b.txt" });
    assert_resumes(&fixture, &call, client.call(changed)).await;

    let rows = fixture.audit_rows().await;
    let recorded: Vec<_> = rows.iter().map(|row| row.arguments.as_ref().unwrap().get()).collect();
    assert_eq!(recorded, [arguments().to_string()]);
}

#[tokio::test(start_paused = true)]
async fn another_user_cannot_answer_a_parked_call() {
    let fixture = Fixture::new(Era::Legacy, "");
    let owner = fixture.modern_client();
    let other = fixture.modern_client_of(User { name: "bob".into(), is_admin: false, added: None });
    let (call, paused) = park(&fixture, &owner).await;
    let refusal = error_of(other.call(retry(&paused))).await;
    assert_eq!(refusal, "`requestState` is invalid or has expired");

    assert_resumes(&fixture, &call, owner.call(retry(&paused))).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok, Outcome::Denied]);
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_expires_at_call_time_and_a_late_answer_is_refused() {
    let fixture = Fixture::new(Era::Legacy, "limits.call_time = '10m'");
    let client = fixture.modern_client();
    let (_call, paused) = park(&fixture, &client).await;
    sleep_seconds(599).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Paused]);

    sleep_seconds(2).await;
    let expired = fixture.audit_rows().await.remove(0);
    assert_eq!(expired.error.unwrap(), "The client did not answer within limits.call_time");
    assert_eq!(fixture.server.next_notification().await.method, Method::Cancelled);
    // The token's own lifetime is on the system clock, so here the token is still valid.
    assert_eq!(error_of(client.call(retry(&paused))).await, NOT_PARKED);
    assert_eq!(fixture.calls_received(), 1);
    assert_eq!(fixture.outcomes().await, [Outcome::Timeout, Outcome::Denied]);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_client_answers_a_modern_server_within_one_call() {
    let fixture = Fixture::new(Era::Modern, "");
    let client = fixture.legacy_client();
    let pending = client.call(json!({ "arguments": arguments() }));
    require_input(&fixture.server.next_request().await);
    let request = client.next_request().await;
    assert_eq!((&request.method, &request.params), (&Method::Elicit, &object(elicitation())));
    client.answer(&request);

    assert_last_round(&fixture, pending).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok]);
}

#[tokio::test(start_paused = true)]
async fn a_replayed_token_gets_an_audit_row_of_its_own() {
    let fixture = Fixture::new(Era::Modern, "");
    let client = fixture.modern_client();
    let paused = pause(&fixture, &client).await;
    assert_last_round(&fixture, client.call(retry(&paused))).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok]);

    assert_last_round(&fixture, client.call(retry(&paused))).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Ok, Outcome::Ok]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_sends_a_modern_server_other_arguments_gets_an_audit_row_of_its_own() {
    let fixture = Fixture::new(Era::Modern, "");
    let client = fixture.modern_client();
    let mut changed = retry(&pause(&fixture, &client).await);
    changed["arguments"] = json!({ "path": "b.txt" });
    assert_last_round(&fixture, client.call(changed)).await;
    assert_eq!(fixture.outcomes().await, [Outcome::Paused, Outcome::Ok]);
}
