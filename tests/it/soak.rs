//! Many clients, while children are killed, hung and reconfigured at random.
//!
//! The long form: `SOAK_CALLS=1000000 cargo test --release soak -- --nocapture`

#![cfg(target_os = "linux")]

use std::{collections::HashSet, fs, time::Duration};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const CLIENTS: usize = 64;
const SERVERS: [&str; 4] = ["healthy", "killed", "hung", "edited"];

#[derive(Debug)]
struct Footprint {
    memory: u64,
    descriptors: usize,
    children: usize,
}

fn footprint(pid: u32) -> Footprint {
    let parent_of = |entry: fs::DirEntry| {
        fs::read_to_string(entry.path().join("stat"))
            .ok()?
            .rsplit(')')
            .next()?
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    };
    Footprint {
        memory: memory_of(pid, "RssAnon"),
        // Only root may list them, but the size of the folder is their number.
        descriptors: fs::metadata(format!("/proc/{pid}/fd")).unwrap().len() as usize,
        children: fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(parent_of)
            .filter(|parent: &u32| *parent == pid)
            .count(),
    }
}

#[tokio::test]
async fn every_call_gets_its_own_reply_once_and_nothing_leaks() {
    let calls: usize = std::env::var("SOAK_CALLS").map_or(6400, |calls| calls.parse().unwrap());
    let mut sandbox = Sandbox::new();
    sandbox.env("MCPBAY_LOG", "warn");
    let [healthy, killed, hung, edited] = SERVERS.map(|name| {
        sandbox.puppet(name, json!({ "legacy": "2025-06-18" })) + "protocol = '2025-06-18'\n"
    });
    let configure = |edition: u32| {
        sandbox.configure(&format!("{healthy}{killed}{hung}timeout = '300ms'\nstart_timeout = '1s'\n{edited}env.EDITION = {edition}"))
    };
    configure(0);
    let endpoint = sandbox.http().await;
    let clients = join_all((0..CLIENTS).map(|n| endpoint.client([LEGACY, MODERN][n % 2]))).await;

    let load = async |phase: &str, calls: usize| {
        let each = clients.iter().enumerate().map(async |(n, client)| {
            let (mut random, mut answered) = (fastrand::Rng::with_seed(n as u64), Vec::new());
            for call in 0..calls / CLIENTS {
                // A call to the hung one may cost its whole timeout, so those are few.
                let server = if random.u8(..100) == 0 {
                    "hung"
                } else {
                    *random.choice(&["healthy", "killed", "edited"]).unwrap()
                };
                let mine = format!("{phase}-{n}-{call}");
                let response =
                    client.call(&format!("{server}__sleep"), json!({ "text": mine })).await;
                if response["result"]["isError"] == true {
                    assert!(matches!(server, "killed" | "hung"), "{response}");
                } else {
                    assert_eq!(text(&response), mine);
                    answered.push(mine);
                }
            }
            assert_eq!(client.events().await.len(), 0, "a second reply");
            answered
        });
        join_all(each).await.concat()
    };
    let settle = async || {
        for server in SERVERS {
            let answers = async || {
                text(&clients[0].call(&format!("{server}__pid"), json!({})).await)
                    .parse::<u32>()
                    .ok()
            };
            eventually("it answered", answers).await;
        }
    };
    let mut faults = 0;
    let havoc = async {
        let mut random = fastrand::Rng::with_seed(7717);
        loop {
            tokio::time::sleep(Duration::from_millis(random.u64(50..400))).await;
            faults += 1;
            let newest = |server| sandbox.starts(server).pop().filter(|pid| is_alive(*pid));
            match faults % 3 {
                0 => newest("killed").into_iter().for_each(|pid| signal(pid, Signal::KILL)),
                1 => newest("hung").into_iter().for_each(|pid| signal(pid, Signal::STOP)),
                _ => configure(faults),
            }
        }
    };

    load("warm", (calls / 50).max(10 * CLIENTS)).await;
    settle().await;
    let before = footprint(endpoint.pid());
    let answered = tokio::select! {
        answered = load("main", calls) => answered,
        () = havoc => unreachable!(),
    };
    let is_flat = async || {
        settle().await;
        Some(footprint(endpoint.pid())).filter(|after| {
            after.children <= before.children && after.descriptors <= before.descriptors + 8
        })
    };
    let after = eventually("processes and descriptors were as before", is_flat).await;
    println!(
        "{calls} calls, {} answered, {faults} faults\nbefore: {before:?}\nafter: {after:?}",
        answered.len()
    );
    assert!(after.memory < before.memory + (16 << 20));

    let mut ran = HashSet::new();
    for call in SERVERS.iter().flat_map(|server| sandbox.received(server, "tools/call")) {
        assert!(
            call["arguments"]["text"].as_str().is_none_or(|text| ran.insert(text.to_owned())),
            "{call} ran twice"
        );
    }
    assert!(answered.len() > calls / 2 && answered.iter().all(|text| ran.contains(text)));
}
