//! Tests for what is slow or hard to cause through the binary: old days, floods, and any order of
//! indexing.

use std::{fs, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::{
    redact::Redactor,
    segment::{Folder, Record, Writer, WriterId},
    verify::Fault,
    *,
};
use crate::{
    config::{Audit, Period},
    store::State,
    wire::{Method, Object, Reply, RpcError},
};

const CALL: CallDetails = CallDetails {
    resumes: None,
    is_refused: false,
    is_hidden: false,
    user: "ann",
    user_added: Timestamp::UNIX_EPOCH,
    client: "test",
    project: None,
    profile: None,
    server: Some("files"),
    method: &Method::CallTool,
    tool: "files__read",
    arguments: None,
    trace_id: None,
};

struct Log {
    state: State,
    index: Index,
    _dir: TempDir,
}

impl Log {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let state = State::open(dir.path().into()).unwrap();
        Self { index: Index::new(&state), state, _dir: dir }
    }

    fn journal(&self, settings: Audit) -> Arc<Journal> {
        Journal::open(&self.state, &settings, Arc::default()).into()
    }

    /// Writes calls, each given as its age in minutes and its duration in milliseconds.
    fn backdate(&self, calls: impl IntoIterator<Item = (i64, i64)>) {
        let mut writer = Writer::new(Folder::of(&self.state), WriterId(1));
        let redactor = Redactor { settings: Audit::default(), secrets: Arc::default() };
        for (minutes, millis) in calls {
            let began = Timestamp::now() - SignedDuration::from_mins(minutes);
            let (id, ended) = (CallId::new(began, 0), began + SignedDuration::from_millis(millis));
            writer.append(&Record::call(began, id, &CALL, &redactor, &redactor.masker(None)));
            writer.append(&Record::end(ended, id, Outcome::Ok));
        }
    }

    async fn outcomes(&self) -> Vec<Outcome> {
        self.index.catch_up(|_, _| {}).await.unwrap();
        let (page, _) = self.index.page(Filter::default(), 1000).await.unwrap();
        page.iter().rev().map(|call| call.outcome).collect()
    }

    async fn stats(&self, filter: Filter) -> CallStats {
        self.index.stats(filter, Dimension::Tool).await.unwrap().remove(0).1
    }

    async fn faults(&self) -> Vec<Fault> {
        self.index.verify(|_, _| {}).await.unwrap().faults.into_values().collect()
    }
}

fn empty() -> Reply {
    Ok(Object::new())
}

#[tokio::test]
async fn a_paused_call_is_one_call_whichever_gateway_ends_it() {
    let log = Log::new();
    let gateways = [log.journal(Audit::default()), log.journal(Audit::default())];
    // One of these two rounds has its end in the segment that is read first.
    for (round, [first, second]) in [[0, 1], [1, 0]].into_iter().enumerate() {
        let entry = gateways[first].begin(CALL).await.unwrap();
        let id = entry.id();
        entry.pause();
        assert_eq!(log.outcomes().await[round], Outcome::Paused);
        let entry =
            gateways[second].begin(CallDetails { resumes: Some(id), ..CALL }).await.unwrap();
        assert_eq!(log.outcomes().await[round], Outcome::Running);
        entry.pause();
        gateways[second].finish_paused("ann", id, Outcome::ToolError, &empty()).await.unwrap();
        gateways[first].finish_paused("ann", id, Outcome::Ok, &empty()).await.unwrap();
    }
    for _ in ["as it grew", "rebuilt"] {
        assert_eq!(log.outcomes().await, [Outcome::ToolError; 2]);
        let stats = log.stats(Filter::default()).await;
        assert_eq!((stats.calls, stats.errors), (2, 2));
        log.index.reset(|_, _| {}).await.unwrap();
        let mut backlog = log.index.backlog().await.unwrap();
        while !backlog.is_empty() {
            backlog = log.index.advance(backlog, 1).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_dropped_entry_is_cancelled() {
    let log = Log::new();
    drop(log.journal(Audit::default()).begin(CALL).await.unwrap());
    assert_eq!(log.outcomes().await, [Outcome::Cancelled]);
}

#[tokio::test]
async fn sums_by_day_and_hour_agree_with_the_calls() {
    let log = Log::new();
    log.backdate((1..=200).rev().map(|n| (n * 37, n)));
    assert_eq!(log.outcomes().await.len(), 200);
    let all = log.stats(Filter::default()).await;
    for (share, millis) in [(0.5, 100.0), (0.95, 190.0)] {
        let error = all.percentile(share).unwrap().as_secs_f64() * 1e3 / millis - 1.0;
        assert!(error.abs() < 0.025, "off by {error}");
    }
    let ago = |minutes| Some(Timestamp::now() - SignedDuration::from_mins(minutes));
    for (since, until) in [(ago(5000), None), (ago(6000), ago(100)), (ago(80), ago(50))] {
        let summed = Filter { since, until, ..Filter::default() };
        let counted = Filter { user: Some("ann".into()), ..summed.clone() };
        assert_eq!(log.stats(summed.clone()).await, log.stats(counted.clone()).await);
        let series = async |filter| log.index.series(filter, Duration::from_secs(7200)).await;
        assert_eq!(series(summed).await.unwrap(), series(counted).await.unwrap());
    }
}

#[tokio::test]
async fn pages_follow_on_from_each_other() {
    let log = Log::new();
    log.backdate((1..=5).rev().map(|n| (n, n)));
    log.outcomes().await;
    let (first, _) = log.index.page(Filter::default(), 3).await.unwrap();
    let older = Filter { before: Some(first[2].id), ..Filter::default() };
    let (second, _) = log.index.page(older, 3).await.unwrap();
    let millis = first.iter().chain(&second).map(|call| call.duration_us.unwrap() / 1000);
    assert!(millis.eq(1..=5));
    assert_eq!(log.index.call(first[1].id).await.unwrap().unwrap().duration_us, Some(2000));
}

#[tokio::test]
async fn a_search_finds_what_reading_every_call_finds() {
    let (log, mut random) = (Log::new(), fastrand::Rng::with_seed(6));
    let letters: Vec<_> = "bcghkXYZ 0%-\\\"\0é报告".chars().collect();
    let mut word = |length| (0..length).map(|_| letters[random.usize(..letters.len())]).collect();
    let texts: Vec<String> = (0..600).map(|_| word(60)).collect();
    // Two writers, so that the periods of their blocks overlap.
    let journals = [log.journal(Audit::default()), log.journal(Audit::default())];
    for (n, text) in texts.iter().enumerate() {
        let arguments = serde_json::json!([text]).into();
        let (call, reply) = match n % 3 {
            0 => (CallDetails { arguments: Some(&arguments), ..CALL }, empty()),
            1 => (CallDetails { client: text, ..CALL }, empty()),
            _ => (CALL, Err(RpcError::internal(text))),
        };
        journals[n % 2].begin(call).await.unwrap().finish(Outcome::Ok, &reply).await.unwrap();
        if n % 250 == 0 {
            log.outcomes().await;
        }
    }
    log.outcomes().await;
    let (all, _) = log.index.page(Filter::default(), 1000).await.unwrap();
    for (n, text) in texts.iter().enumerate().step_by(7) {
        let part: String = text.chars().skip(n % 40).take(1 + n % 6).collect();
        if part.trim_matches(['\\', '"', '0', '\0']) != part || part.contains("\\\"") {
            // These would also match an escape in JSON, or a part of one.
            continue;
        }
        let has_it = |text: &String| text.to_ascii_lowercase().contains(&part.to_ascii_lowercase());
        let having = all.iter().zip(texts.iter().rev()).filter(|(_, text)| has_it(text));
        let ids: Vec<_> = having.map(|(call, _)| call.id).collect();
        let filter = Filter { text: Some(part.to_ascii_uppercase()), ..Filter::default() };
        let (page, _) = log.index.page(filter.clone(), 3).await.unwrap();
        assert!(page.iter().map(|call| &call.id).eq(ids.iter().take(3)), "{part:?}");
        assert_eq!(log.stats(filter).await.calls, ids.len() as i64, "{part:?}");
    }
}

#[tokio::test]
async fn the_next_segment_reveals_damage_to_the_previous_one_without_an_index() {
    let log = Log::new();
    log.backdate([(3000, 1), (1, 1)]);
    let folder = Folder::of(&log.state);
    let path = folder.path(&folder.segments().unwrap()[0]);
    let text = fs::read_to_string(&path).unwrap();
    let last = text.lines().last().unwrap().len() + 1;
    fs::write(&path, &text[..text.len() - last]).unwrap();
    assert_eq!(log.faults().await, [Fault::Cut { after: 2, bytes: last as u64 }]);
    fs::remove_file(path).unwrap();
    assert_eq!(log.faults().await, [Fault::Missing]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_gateway_indexes_and_deletes_only_what_keep_says() {
    for (keep, left) in [(None, 11), (Some(Period::seconds(7 * 24 * 3600)), 10)] {
        let log = Log::new();
        log.backdate((1..=10).rev().map(|days| (days * 24 * 60, 1)));
        let journal = log.journal(Audit { keep, ..Audit::default() });
        journal.begin(CALL).await.unwrap().finish(Outcome::Ok, &empty()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!(log.stats(Filter::default()).await.calls, left);
        assert_eq!(Folder::of(&log.state).segments().unwrap().len() as i64, left);
        assert_eq!(log.faults().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gateway_trusts_its_clock_after_more_than_a_day_even_if_it_is_idle() {
    let log = Log::new();
    log.backdate([(30 * 24 * 60, 1)]);
    let journal = log.journal(Audit { keep: Some(Period::seconds(24 * 3600)), ..Audit::default() });
    journal.begin(CALL).await.unwrap().finish(Outcome::Ok, &empty()).await.unwrap();
    for (hours, oldest_is_left) in [(24, true), (3, false)] {
        tokio::time::sleep(Duration::from_secs(hours * 3600)).await;
        let oldest = Folder::of(&log.state).segments().unwrap()[0];
        assert_eq!(oldest.writer == WriterId(1), oldest_is_left);
    }
}

#[tokio::test]
async fn a_flood_from_one_source_is_counted_and_spares_the_others() {
    let log = Log::new();
    let journal = log.journal(Audit::default());
    (0..5000).for_each(|_| journal.event_from(&Source::Others, "login_refused", "bad token"));
    journal.event_from(&Source::Server("files".into()), "login_refused", "another's");
    (0..200).for_each(|_| journal.event("reload", None, "fine"));
    journal.close().await;
    log.outcomes().await;
    let (sender, details) = std::sync::mpsc::channel();
    let visit = move |event: Event| Ok(sender.send(event.detail)?);
    log.index.events(Filter::default(), None, visit).await.unwrap();
    let details: Vec<_> = details.into_iter().collect();
    let count = |start: &str| details.iter().filter(|it| it.starts_with(start)).count();
    let starts = ["bad token", "another's", "fine", "4900 more from other sources"];
    assert_eq!(starts.map(count), [100, 1, 200, 1]);
}

#[tokio::test]
async fn turned_off_it_writes_nothing() {
    let log = Log::new();
    let journal = log.journal(Audit { enabled: false, ..Audit::default() });
    journal.begin(CALL).await.unwrap().finish(Outcome::Ok, &empty()).await.unwrap();
    journal.event("reload", None, "fine");
    assert_eq!(Folder::of(&log.state).segments().unwrap(), []);
}
