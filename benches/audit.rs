//! What the audit log costs: `cargo bench --bench audit [-- CALLS]`.
//!
//! Set `MCPBAY_STATE_DIR` to an empty folder to keep the log that this writes, and `BENCH_CONFIG`
//! to a config whose `[store]` is an empty database to index it there.

use std::{
    env, process,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use mcpbay::bench::{
    Audit, CallDetails, Dimension, Filter, Index, Journal, Json, Location, Method, Object, Outcome,
    Secrets, State,
};
use serde_json::json;
use sysinfo::{Pid, Process, ProcessesToUpdate, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static SEEDS: AtomicU64 = AtomicU64::new(0);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let calls = env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let scratch = tempfile::tempdir()?;
    let state = State::open(scratch.path().join("payloads"))?;
    let small = json!({"query": "what is the weather in Lisbon", "limit": 10});
    let secret = json!({"url": "https://me:hunter22@example.com/", "api_key": "x", "q": "a\nb"});
    let text = |bytes: usize| json!({"text": "A line of \"prose\".\n".repeat(bytes / 22)});
    for (label, clients, calls, arguments) in [
        ("small, 32 clients", 32, 100_000, small.clone()),
        ("small, 1 client", 1, 100_000, small),
        ("with secrets, 32 clients", 32, 100_000, secret),
        ("4 KiB, 32 clients", 32, 10_000, text(4 << 10)),
        ("10 MB, 32 clients", 32, 10_000, text(10_000_000)),
    ] {
        let arguments = Json::from(arguments);
        report(label, record(&state, clients, calls, move |_| arguments.clone()).await? / calls);
    }

    let dir = env::var_os("MCPBAY_STATE_DIR").map_or(scratch.path().join("log"), Into::into);
    let store = match env::var_os("BENCH_CONFIG") {
        Some(file) => Location::find(Some(file.into()))?.load_store()?,
        None => None,
    };
    let state = State::open(dir)?;
    record(&state, 32, calls, varied).await?;
    let index = Index::new(&state.clone().with_store(store.as_ref())?);
    query(&index).await?;

    // Index as a running gateway does: a little at a time, into an index that is already large.
    for calls in [250, 2000] {
        let (mut elapsed, mut cpu) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..20 {
            record(&state, 25, calls, varied).await?;
            let (started, used) = (Instant::now(), cpu_time()?);
            index.catch_up(|_, _| {}).await?;
            (elapsed, cpu) = (elapsed + started.elapsed(), cpu + cpu_time()? - used);
        }
        report(&format!("indexing a call of {calls}"), elapsed / 20 / calls);
        report("  in this process's CPU", cpu / 20 / calls);
    }
    Ok(())
}

fn cpu_time() -> Result<Duration> {
    let (mut system, pid) = (System::new()?, Pid::from_u32(process::id()));
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    Ok(Duration::from_millis(system.process(pid).map_or(0, Process::accumulated_cpu_time)))
}

/// Makes arguments from six words of the manual, and a number that no other call has.
fn varied(random: &mut Rng) -> Json {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let manual = [include_str!("../docs/hosts.md"), include_str!("../docs/team.md")];
        let words = manual.into_iter().flat_map(|page| page.split(|c: char| !c.is_alphabetic()));
        words.filter(|word| word.len() > 3).collect()
    });
    let words: Vec<_> = (0..6).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
    json!({"query": words.join(" "), "order": random.u32(..)}).into()
}

/// Records calls by 20 users, hosts and projects to 1,000 tools on 20 servers. One in 50 fails.
async fn record(
    state: &State,
    clients: u32,
    calls: u32,
    arguments: impl Fn(&mut Rng) -> Json + Clone + Send + 'static,
) -> Result<Duration> {
    let secrets = Arc::new(Secrets::default());
    secrets.add_configured((0..10).map(|seed| blake3::hash(&[seed]).to_string()));
    let journal = Arc::new(Journal::open(state, &Audit::default(), secrets));
    let names = |prefix| (0..20).map(|n| format!("{prefix}{n}")).collect::<Arc<[_]>>();
    let (users, servers) = (names("user"), names("server"));
    let (hosts, projects) = (names("host"), names("/home/ann/code/project"));
    let tools: Arc<[_]> = (0..1000).map(|n| format!("server{}__tool{n}", n % 20)).collect();

    let started = Instant::now();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..clients {
        let (journal, arguments) = (journal.clone(), arguments.clone());
        let (users, servers, tools) = (users.clone(), servers.clone(), tools.clone());
        let (hosts, projects) = (hosts.clone(), projects.clone());
        tasks.spawn(async move {
            let mut random = Rng::with_seed(SEEDS.fetch_add(1, Relaxed));
            let reply = Ok(Object::new().with("content", json!([{"type": "text", "text": "ok"}])));
            for _ in 0..calls / clients {
                let (tool, arguments) = (random.usize(..tools.len()), arguments(&mut random));
                let call = CallDetails {
                    resumes: None,
                    is_refused: false,
                    is_hidden: false,
                    user: &users[random.usize(..users.len())],
                    user_added: jiff::Timestamp::UNIX_EPOCH,
                    client: &hosts[random.usize(..hosts.len())],
                    project: Some(projects[random.usize(..projects.len())].as_ref()),
                    profile: None,
                    server: Some(&servers[tool % servers.len()]),
                    method: &Method::CallTool,
                    tool: &tools[tool],
                    arguments: Some(&arguments),
                    trace_id: None,
                };
                let outcome = if random.u8(..50) == 0 { Outcome::ToolError } else { Outcome::Ok };
                let entry = journal.begin(call).await?;
                // A real call would wait for its server here.
                tokio::task::yield_now().await;
                entry.finish(outcome, &reply).await?;
            }
            anyhow::Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    let elapsed = started.elapsed();
    journal.close().await;
    Ok(elapsed)
}

async fn query(index: &Index) -> Result<()> {
    time("indexing", index.catch_up(|_, _| {})).await?;
    time("catching up with nothing", index.catch_up(|_, _| {})).await?;
    assert!(time("verify", index.verify(|_, _| {})).await?.faults.is_empty());
    let copy = time("verify the store's copy", index.verify_copy(|_, _| {})).await?;
    assert!(copy.is_none_or(|verdict| verdict.faults.is_empty()));

    let (all, some) = (Filter::default, |text: &str| Some(text.to_owned()));
    let failed = vec![Outcome::ToolError];
    for (label, filter) in [
        ("all", all()),
        ("a user", Filter { user: some("user7"), ..all() }),
        ("a host", Filter { host: some("host7"), ..all() }),
        ("a project", Filter { project: Some("/home/ann/code/project7".into()), ..all() }),
        ("all projects", Filter { project: Some("/home/ann".into()), ..all() }),
        ("a host and nobody", Filter { host: some("host7"), user: some("nobody"), ..all() }),
        ("a server and nobody", Filter { server: some("server3"), user: some("nobody"), ..all() }),
        ("a tool pattern", Filter { tool: some("server1*"), ..all() }),
        ("a user's failures", Filter { user: some("user7"), outcomes: failed, ..all() }),
        ("text in every call", Filter { text: some("query"), ..all() }),
        ("a rare phrase", Filter { text: some("cursor windsurf"), ..all() }),
        ("an absent word", Filter { text: some("madrid"), ..all() }),
        ("an absent number", Filter { text: some("4711081599"), ..all() }),
        ("four absent letters", Filter { text: some("oslo"), ..all() }),
        ("three absent letters", Filter { text: some("zqx"), ..all() }),
        ("an absent Chinese character", Filter { text: some("张"), ..all() }),
    ] {
        median(&format!("page: {label}"), || index.page(filter.clone(), 50)).await?;
        median(&format!("stats: {label}"), || index.stats(filter.clone(), Dimension::Tool)).await?;
    }
    let (_, revision) = index.page(all(), 1).await?;
    let news = Filter { changed_after: Some(revision), ..all() };
    time("following", index.calls(news, None, |_| Ok(()))).await?;
    time("series by the hour", index.series(all(), Duration::from_secs(3600))).await?;
    time("reading every call", index.calls(all(), None, |_| Ok(()))).await.map(drop)
}

/// Reports the median of three runs, since the first may have to wait for the disk.
async fn median<T, F: Future<Output = Result<T>>>(label: &str, work: impl Fn() -> F) -> Result<()> {
    let mut times = [Duration::ZERO; 3];
    for time in &mut times {
        let started = Instant::now();
        work().await?;
        *time = started.elapsed();
    }
    times.sort();
    report(label, times[1]);
    Ok(())
}

async fn time<T>(label: &str, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let done = work.await;
    report(label, started.elapsed());
    done
}

fn report(label: &str, time: Duration) {
    println!("{label:<36}{time:>10.2?}");
}
