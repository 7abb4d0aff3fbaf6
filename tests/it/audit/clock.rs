//! A wall clock that is wrong.

use jiff::Timestamp;

use super::*;

const DAY: i64 = 24 * 3600;
const KEEP: &str = "[audit]\nkeep = '3d'\n";

impl Sandbox {
    /// Gives its gateways and commands a wall clock of their own, which shows day 0.
    pub fn with_own_clock(mut self) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/audit/clock.c");
        let (library, offset) = (self.path("clock.so"), self.path("clock"));
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-o"]).arg(&library);
        assert!(compiler.status().unwrap().success());
        self.env("LD_PRELOAD", library.to_str().unwrap());
        self.env("CLOCK_OFFSET", offset.to_str().unwrap());
        self.set_day(0);
        self
    }

    /// Sets that clock to noon, so many days after 1 January 2030.
    pub fn set_day(&self, day: i64) {
        self.set_second(day * DAY);
    }

    fn set_second(&self, second: i64) {
        let time = "2030-01-01T12:00Z".parse::<Timestamp>().unwrap().as_second() + second;
        let offset = time - Timestamp::now().as_second();
        fs::write(self.path("clock.new"), offset.to_string()).unwrap();
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    /// On each of these days, runs a gateway just long enough for one call that names the day.
    pub async fn call_on(&self, days: impl IntoIterator<Item = i64>) {
        for day in days {
            self.set_day(day);
            self.exits_with(0, &["call", "p__sleep", &json!({ "day": day }).to_string()]).await;
        }
    }

    /// The days that the calls on record name. The log must verify, and a rebuild must agree.
    pub async fn days_on_record(&self) -> Vec<i64> {
        let calls = self.audited(&["--all"]).await;
        self.audit(&["verify"]).await;
        self.audit(&["rebuild"]).await;
        assert_eq!(self.audited(&["--all"]).await, calls);
        calls
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|call| call["arguments"]["day"].as_i64())
            .collect()
    }

    fn remove_segment_of(&self, day: i64) {
        let call = format!(r#""day":{day}}}"#);
        let has_it = |file: &PathBuf| fs::read_to_string(file).unwrap().contains(&call);
        fs::remove_file(self.segments().into_iter().find(has_it).unwrap()).unwrap();
    }
}

#[tokio::test]
async fn gateways_that_run_only_briefly_expire_old_days() {
    let sandbox = sandbox(KEEP).with_own_clock();
    sandbox.call_on(0..=6).await;
    assert_eq!(sandbox.segments().len(), 6);
    assert_eq!(sandbox.days_on_record().await, [1, 2, 3, 4, 5, 6]);
    sandbox.call_on(7..=13).await;
    assert_eq!(sandbox.days_on_record().await, [8, 9, 10, 11, 12, 13]);
}

#[tokio::test]
async fn a_clock_that_is_ahead_at_the_start_deletes_nothing_however_often() {
    let sandbox = sandbox(KEEP).with_own_clock();
    sandbox.call_on([0, 1, 2, 365, 365, 365]).await;
    sandbox.exits_with(0, &["user", "add", "ann"]).await;
    sandbox.call_on([3, 900]).await;
    assert_eq!(sandbox.days_on_record().await, [0, 1, 2, 3, 365, 365, 365, 900]);
    sandbox.call_on(4..=7).await;
    assert_eq!(sandbox.days_on_record().await, [2, 3, 4, 5, 6, 7, 365, 365, 365, 900]);
}

#[tokio::test]
async fn a_jump_in_a_running_gateway_deletes_nothing_and_falsifies_no_call() {
    let sandbox = sandbox(KEEP).with_own_clock();
    let client = sandbox.stdio(LEGACY).await;
    for (day, jump) in [(0, 365), (365, -365), (-365, 1)] {
        sandbox.set_day(day);
        let asked = sandbox.received("p", "tools/call").len();
        let call = client.compose(
            "tools/call",
            json!({ "name": "p__sleep", "arguments": { "day": day, "ms": 600_000 } }),
        );
        client.send(&call).await;
        sandbox.until_received("p", "tools/call", asked + 1).await;
        sandbox.set_day(jump);
        client.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await;
        sandbox.until_received("p", "notifications/cancelled", asked + 1).await;
    }
    sandbox.set_day(365);
    client.close().await;
    assert_eq!(sandbox.days_on_record().await, [-365, 0, 365]);
    for call in sandbox.audited(&[]).await.as_array().unwrap() {
        assert_eq!(call["outcome"], "cancelled");
        assert!((1..DAY * 1_000_000).contains(&call["duration_us"].as_i64().unwrap()), "{call}");
    }
}

#[tokio::test]
async fn a_call_of_several_rounds_ends_whatever_the_clock_does_between_them() {
    let sandbox = Sandbox::with_puppet(json!({ "probe": "modern" }), "").with_own_clock();
    let asking = Options::offering(MODERN, json!({ "elicitation": { "form": {} } }));
    let client = sandbox.stdio(asking).await;
    for seconds in [[0, -365 * DAY, -365 * DAY], [0, 30, 0]] {
        let mut params = json!({ "name": "p__ask", "arguments": { "text": "Sure?" } });
        for (round, second) in seconds.into_iter().enumerate() {
            sandbox.set_second(second);
            if round == 2 {
                params["inputResponses"] = json!({ "q": { "action": "accept", "content": {} } });
            }
            let mut response = client.request("tools/call", params.clone()).await;
            params["requestState"] = response["result"]["requestState"].take();
            sandbox.audit(&[]).await;
        }
    }
    assert_eq!(column(&sandbox.audited(&[]).await, "outcome"), ["ok", "ok"]);
    sandbox.days_on_record().await;
}

#[tokio::test]
async fn records_from_a_clock_that_was_behind_are_kept_as_long_as_any() {
    let sandbox = sandbox(KEEP).with_own_clock();
    sandbox.call_on((0..=5).chain([-5000, 6, 7, 8])).await;
    assert_eq!(sandbox.days_on_record().await, [-5000, 3, 4, 5, 6, 7, 8]);
    sandbox.call_on(9..=11).await;
    // It may have been written as late as day 6.
    assert_eq!(sandbox.days_on_record().await, [-5000, 6, 7, 8, 9, 10, 11]);
    sandbox.call_on([12]).await;
    assert_eq!(sandbox.days_on_record().await, [7, 8, 9, 10, 11, 12]);
}

#[tokio::test]
async fn verify_misses_a_segment_after_any_jump_even_without_an_index() {
    for removed in [6, -5000] {
        let sandbox = sandbox(KEEP).with_own_clock();
        sandbox.call_on((0..=5).chain([365, 6, -5000, 7])).await;
        sandbox.remove_segment_of(removed);
        assert_contains(sandbox.exits_with(1, &["audit", "verify"]).await, "is missing");
    }
}

#[tokio::test]
async fn after_a_long_gap_old_days_go_on_the_third_day_of_use() {
    let sandbox = sandbox("[audit]\nkeep = '90d'\n").with_own_clock();
    sandbox.call_on([0, 1, 400, 400, 400, 401]).await;
    assert_eq!(sandbox.days_on_record().await, [0, 1, 400, 400, 400, 401]);
    sandbox.call_on([408]).await;
    assert_eq!(sandbox.days_on_record().await, [400, 400, 400, 401, 408]);
}

#[tokio::test]
async fn overdue_days_are_reported_and_can_be_deleted_at_once() {
    let sandbox = sandbox("[audit]\nkeep = '30d'\n").with_own_clock();
    sandbox.call_on([0, 1, 100]).await;
    let days = "2 days, from 2030-01-01 to 2030-01-02";
    assert_contains(sandbox.exits_with(0, &["check"]).await, days);
    let said = sandbox.exits_with(1, &["audit", "expire"]).await;
    assert!(said.contains(days) && said.contains("--yes"), "{said}");
    assert_eq!(sandbox.days_on_record().await, [0, 1, 100]);

    sandbox.audit(&["expire", "--yes"]).await;
    assert_eq!((sandbox.days_on_record().await, sandbox.segments().len()), (vec![100], 2));
    assert_eq!(column(&sandbox.audited(&["--events"]).await, "detail"), [days]);
    assert!(!sandbox.exits_with(0, &["check"]).await.contains("overdue"));
}

#[tokio::test]
async fn days_expire_though_the_index_is_damaged() {
    let sandbox = sandbox(KEEP).with_own_clock();
    sandbox.call_on([0]).await;
    sandbox.audit(&[]).await;
    fs::write(sandbox.path("state/store/mcpbay.sqlite"), [0; 4096]).unwrap();
    sandbox.call_on(1..=7).await;
    sandbox.audit(&["rebuild"]).await;
    assert_eq!(sandbox.days_on_record().await, [2, 3, 4, 5, 6, 7]);
}
