//! Crashes, crowds and full disks.

use std::{cell::RefCell, collections::HashMap};

use futures_util::future::join_all;

use super::*;

/// The outcome of each call on record, by the number in its arguments.
async fn outcomes(sandbox: &Sandbox) -> HashMap<u64, String> {
    let calls = sandbox.audited(&["--all"]).await;
    let numbers = calls.as_array().unwrap().iter().map(|call| call["arguments"]["n"].as_u64());
    let outcomes: HashMap<_, _> = numbers.flatten().zip(column(&calls, "outcome")).collect();
    assert_eq!(outcomes.len(), calls.as_array().unwrap().len(), "a call is on record twice");
    outcomes
}

async fn kill_under_load(rounds: usize) {
    let sandbox = sandbox("");
    let mut random = fastrand::Rng::with_seed(6);
    let (sent, answered) = (RefCell::new(0..), RefCell::new(Vec::new()));
    for round in 0..rounds {
        let mut client = sandbox.private(LEGACY).await;
        let mut gateway = client.process.take().unwrap();
        let (enough, last) =
            (tokio::sync::Notify::new(), answered.borrow().len() + random.usize(1..200));
        let call_on_and_on = |_| async {
            loop {
                let n = sent.borrow_mut().next().unwrap();
                client.call("p__count", json!({ "n": n })).await;
                answered.borrow_mut().push(n);
                if answered.borrow().len() == last {
                    enough.notify_one();
                }
            }
        };
        tokio::select! {
            _ = join_all((0..16).map(call_on_and_on)) => unreachable!(),
            () = enough.notified() => gateway.kill().await.unwrap(),
        }
        // Some rounds are indexed as they end, and others together with later ones.
        if round % 7 == 0 {
            sandbox.audit(&[]).await;
        }
    }
    join_all(sandbox.starts("p").into_iter().map(until_exited)).await;

    let outcomes = outcomes(&sandbox).await;
    for call in sandbox.received("p", "tools/call") {
        assert!(outcomes.contains_key(&call["arguments"]["n"].as_u64().unwrap()), "{call} is lost");
    }
    assert!(answered.borrow().iter().all(|n| outcomes[n] == "ok"));
    assert!(outcomes.values().all(|outcome| outcome == "ok" || outcome == "interrupted"));
    sandbox.audit(&["verify"]).await;
    let interrupted = outcomes.values().filter(|outcome| *outcome == "interrupted").count();
    println!("{} calls, of which {interrupted} were interrupted", outcomes.len());
}

#[tokio::test]
async fn killing_the_gateway_loses_nothing() {
    kill_under_load(10).await;
}

#[tokio::test]
#[ignore = "the same at length"]
async fn killing_the_gateway_many_times_loses_nothing() {
    kill_under_load(120).await;
}

#[tokio::test]
async fn a_call_is_interrupted_once_its_gateway_is_dead() {
    let sandbox = sandbox("");
    let mut client = sandbox.private(LEGACY).await;
    let slow = json!({ "name": "p__sleep", "arguments": { "n": 0, "ms": 600_000 } });
    client.send(client.compose("tools/call", slow)).await;
    sandbox.until_received("p", "tools/call", 1).await;
    assert_eq!(outcomes(&sandbox).await[&0], "running");
    client.process.take().unwrap().kill().await.unwrap();
    assert_eq!(outcomes(&sandbox).await[&0], "interrupted");
    assert_eq!(sandbox.audited(&["stats"]).await[0]["errors"], 1);
}

#[tokio::test]
async fn four_gateways_share_a_state_folder_while_four_commands_index_it() {
    let sandbox = sandbox("");
    let serve = async |gateway: u64| {
        let client = sandbox.stdio(LEGACY).await;
        for burst in 0..4 {
            let numbers = (0..50).map(|n| gateway * 200 + burst * 50 + n);
            let calls = join_all(numbers.map(|n| client.call("p__count", json!({ "n": n }))));
            tokio::join!(calls, sandbox.audit(&[]));
        }
        client.close().await;
    };
    join_all((0..4).map(serve)).await;

    assert_eq!(outcomes(&sandbox).await, (0..800).map(|n| (n, "ok".to_owned())).collect());
    assert_eq!(sandbox.audited(&["stats"]).await[0]["calls"], 800);
    sandbox.audit(&["verify"]).await;
}

/// A limit on the size of files stands in for the disk, which takes privileges to fill.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_calls_until_there_is_room() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let sandbox = sandbox("");
    let client = sandbox.private(LEGACY).await;
    let leave_room = |bytes: Option<u64>| {
        let size = fs::metadata(&sandbox.segments()[0]).unwrap().len();
        let limit =
            Rlimit { current: bytes.map(|bytes| size + bytes), ..getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(client.pid().cast_signed()), Resource::Fsize, limit).unwrap();
    };
    let call = async |n: u64| client.call("p__count", json!({ "n": n })).await;
    assert_eq!(text(&call(0).await), "1");

    leave_room(Some(30));
    for n in 1..=3 {
        assert_contains(call(n).await, "Not sent. The audit log cannot be written: File too large");
    }
    leave_room(None);
    assert_eq!(text(&call(4).await), "2");

    // Room for the call, but not for its outcome.
    leave_room(Some(330));
    assert_contains(call(5).await, "result is withheld");
    leave_room(None);
    assert_eq!(text(&call(6).await), "4");

    let expected = [(0, "ok"), (1, "error"), (4, "ok"), (5, "ok"), (6, "ok")];
    assert_eq!(outcomes(&sandbox).await, expected.map(|(n, it)| (n, it.to_owned())).into());
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
async fn a_deleted_segment_is_replaced_and_missed() {
    let sandbox = sandbox("");
    let client = sandbox.stdio(LEGACY).await;
    client.ask("p__count").await;
    fs::remove_file(&sandbox.segments()[0]).unwrap();
    eventually("a new segment began", async || {
        client.ask("p__count").await;
        sandbox.segments().pop()
    })
    .await;
    assert_contains(
        sandbox.run(&["audit", "verify"]).await.stdout,
        "0001.jsonl: the segment is missing",
    );
}
