//! The daily check of a child's cached list.

use std::fs::File;

use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Returns a gateway whose server was listed by an earlier start, and a client that has the list.
async fn listed(settings: &str) -> (Fixture, TestClient, AbortOnDropHandle<()>) {
    let fixture = Fixture::with(TestServer::new(Era::Legacy), RunMode::Personal, settings);
    let (gateway, client) = (fixture.app.gateway.clone(), fixture.legacy_client());
    client.list_tools().await;
    gateway.replace_instances(|_| true).await;
    client.list_tools().await;
    let checks = tokio::spawn(async move { crate::app::checks::follow(&gateway).await });
    sleep_seconds(1).await;
    (fixture, client, AbortOnDropHandle::new(checks))
}

/// Makes the daily work due. The paused clock does not move the time of day, so this removes the
/// records with that extension instead.
fn forget(fixture: &Fixture, extension: &str) {
    let entries = fs::read_dir(fixture.app.gateway.state.dir().join("cache")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let records = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    assert_ne!(records.map(|path| fs::remove_file(path).unwrap()).count(), 0);
}

fn starts(fixture: &Fixture) -> usize {
    fixture.server.connects().len()
}

#[tokio::test(start_paused = true)]
async fn a_due_check_waits_for_quiet_and_then_stops_even_a_child_that_is_kept_alive() {
    let (fixture, client, _checks) = listed("servers.p.keep_alive = true").await;
    sleep_seconds(3600).await;
    assert_eq!(starts(&fixture), 1);

    client.list_tools().await;
    forget(&fixture, "checked");
    fixture.server.script().tools[0]["name"] = "new".into();
    for _ in 0..10 {
        sleep_seconds(20).await;
        assert_eq!(client.list_tools().await[0]["name"], "p__work");
    }
    sleep_seconds(33).await;
    assert!(starts(&fixture) == 2 && fixture.server.peer().is_closed());
    assert_eq!(client.list_tools().await[0]["name"], "p__new");
    sleep_seconds(3600).await;
    assert_eq!(starts(&fixture), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_to_another_server_puts_the_check_off() {
    let (fixture, client, _checks) =
        listed("servers.p.timeout = '1h'\nservers.q.command = 'q'").await;
    let pending = client.call(json!({}));
    let call = fixture.server.next_request().await;
    sleep_seconds(1).await;
    forget(&fixture, "checked");
    sleep_seconds(100).await;
    finish(&call);
    text_of(pending).await;
    sleep_seconds(29).await;
    assert_eq!(starts(&fixture), 3);
    sleep_seconds(35).await;
    assert_eq!(starts(&fixture), 4);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_called_during_its_check_stays() {
    let (fixture, client, _checks) = listed("").await;
    forget(&fixture, "checked");
    fixture.server.script().connect_delay = Duration::from_secs(20);
    sleep_seconds(35).await;
    assert_eq!(starts(&fixture), 2);
    let pending = client.call(json!({}));
    finish(&fixture.server.next_request().await);
    text_of(pending).await;
    sleep_seconds(3600).await;
    assert!(starts(&fixture) == 2 && !fixture.server.peer().is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_failed_check_keeps_the_list_and_is_not_repeated() {
    let (fixture, client, _checks) = listed("").await;
    forget(&fixture, "checked");
    fixture.server.script().failing_connects = usize::MAX;
    for _ in 0..3 {
        sleep_seconds(3600).await;
        assert_eq!(client.list_tools().await[0]["name"], "p__work");
    }
    assert_eq!(starts(&fixture), 2);
}

#[tokio::test(start_paused = true)]
async fn a_check_waits_for_another_process_and_does_not_repeat_its_work() {
    let (fixture, _client, _checks) = listed("").await;
    let gateway = &fixture.app.gateway;
    let lock = File::create(gateway.state.dir().join("check.lock")).unwrap();
    lock.lock().unwrap();
    forget(&fixture, "checked");
    sleep_seconds(60).await;
    let instance = &gateway.pool.instances()[0];
    let listing = gateway.catalog.cached_listing(instance).unwrap();
    gateway.catalog.listing_files(instance).record_check(&listing);
    drop(lock);
    sleep_seconds(3600).await;
    assert_eq!(starts(&fixture), 1);
}

#[tokio::test(start_paused = true)]
async fn a_start_does_not_put_off_the_update_and_an_update_alone_starts_nothing() {
    let (fixture, _client, _checks) = listed("").await;
    let gateway = &fixture.app.gateway;
    let instance = &gateway.pool.instances()[0];
    let is_due = || gateway.catalog.listing_files(instance).is_update_due();
    assert!(!is_due());
    let name = format!("{}.updated", instance.fingerprint);
    crate::store::Cache::new(gateway.state.clone()).put(&name, b"\"2020-01-01T00:00:00Z\"");
    assert!(instance.check().await && is_due());
    sleep_seconds(60).await;
    assert!(!is_due() && starts(&fixture) == 2);
}

#[tokio::test(start_paused = true)]
async fn an_update_stays_due_while_the_server_runs() {
    let (fixture, client, _checks) = listed("servers.p.idle_timeout = '1h'").await;
    let pending = client.call(json!({}));
    finish(&fixture.server.next_request().await);
    text_of(pending).await;
    let gateway = &fixture.app.gateway;
    let instance = &gateway.pool.instances()[0];
    let is_due = || gateway.catalog.listing_files(instance).is_update_due();
    gateway.catalog.flush().await;
    forget(&fixture, "updated");
    sleep_seconds(3000).await;
    assert!(is_due());
    sleep_seconds(1300).await;
    assert!(instance.is_stopped() && !is_due());
}
