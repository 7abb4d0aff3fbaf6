//! Measures one user's calls while another user, or another server, misbehaves.

pub mod abuse;
pub mod server;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use self::abuse::{Abuse, request};
use crate::{
    Options,
    contender::{MCPBAY, free_port, until_open},
    usage::memory_kib,
};

/// The limit on the gateway's address space. Memory that it only reserves counts too.
const MEMORY_CAP: u64 = 2500 << 20;
/// The time between the calls of the well-behaved user.
const CALL_GAP: Duration = Duration::from_millis(2);
/// Runs a program only on a core that has nothing else to do. The benchmark is about what the
/// gateway lets one party do to another, and not about who gets the machine's cores.
const WHEN_IDLE: [&str; 3] = ["chrt", "--idle", "0"];

#[derive(clap::Args)]
pub struct Fairness {
    /// Only these ways of misbehaving
    only: Vec<Abuse>,
    /// Measure this build of mcpbay instead
    #[arg(long, default_value = MCPBAY)]
    program: PathBuf,
}

/// Latencies in µs, in order, and the calls that failed.
struct Calls {
    latencies: Vec<f64>,
    failed: usize,
}

pub async fn measure(fairness: &Fairness, options: &Options) -> Result<()> {
    let chosen = if fairness.only.is_empty() { Abuse::value_variants() } else { &fairness.only };
    println!(
        "| Misbehaviour | Failed calls | Quiet p99, µs | p99, µs | Times | Worst, ms | Memory, MiB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for abuse in chosen {
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            rounds.push(round(fairness, *abuse, Duration::from_secs_f64(options.seconds)).await?);
        }
        let failed: f64 = rounds.iter().map(|round| round[0]).sum();
        let [_, quiet, p99, worst, memory] = crate::medians(&rounds);
        let name = abuse.to_possible_value().context("it has a name")?;
        let (name, times) = (name.get_help().context("it is described")?, p99 / quiet);
        println!(
            "| {name} | {failed} | {quiet:.0} | {p99:.0} | {times:.1} | {worst:.1} | {memory:.0} |"
        );
    }
    Ok(())
}

async fn round(fairness: &Fairness, abuse: Abuse, time: Duration) -> Result<[f64; 5]> {
    let (folder, port) = (TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?, free_port()?);
    let mut gateway = serve(fairness, &folder, port).await?;
    ensure!(call_for(port, time / 4).failed == 0, "a call failed on a quiet gateway");
    let quiet = call_for(port, time);

    let name = abuse.to_possible_value().context("it has a name")?;
    let mut abuser = Command::new(WHEN_IDLE[0]);
    abuser.args(&WHEN_IDLE[1..]).arg(env::current_exe()?);
    abuser.args(["abuse", name.get_name(), &port.to_string()]);
    let mut abuser = abuser.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    abuser.stdout.as_mut().context("it is piped")?.read_u8().await?;
    let abused = call_for(port, 2 * time);
    let has_gone_on = abuser.try_wait()?.is_none() || gateway.try_wait()?.is_some();
    ensure!(has_gone_on, "the misbehaviour ended early");
    let memory = memory_kib(gateway.id(), "VmHWM") / 1024.0;
    abuser.kill().await?;
    gateway.kill().await?;
    let worst = abused.quantile(1.0) / 1000.0;
    Ok([abused.failed as f64, quiet.quantile(0.99), abused.quantile(0.99), worst, memory])
}

/// Starts the gateway with the default limits. Each user's token is their name.
async fn serve(fairness: &Fairness, folder: &TempDir, port: u16) -> Result<Child> {
    let program = env::current_exe()?;
    let user = |name: &str, rest: &str| {
        format!("[users.{name}]\ntoken_sha256 = '{}'\n{rest}\n", hex::encode(Sha256::digest(name)))
    };
    let bad = |name: &str, rest: &str| {
        let [chrt, policy, priority] = WHEN_IDLE;
        format!(
            "[servers.{name}]\ncommand = '{chrt}'\nargs = ['{policy}', '{priority}', {program:?}, 'bad-server']\n{rest}\n"
        )
    };
    let config = [
        format!(
            "[servers.good]\ncommand = {program:?}\nargs = ['upstream', '--times=0', '--tools=2000']\n"
        ),
        bad("bad", ""),
        bad("each", "scope = 'session'"),
        "[[profiles.default.rules]]\ntool = 'bad__guarded'\nargument = 'paths'\nunder = ['/srv']\n"
            .into(),
        "[profiles.search]\nmode = 'search'\n".into(),
        user("bob", ""),
        user("eve", "profiles = ['default', 'search']"),
        user("ned", "rate_limit = '1/day'"),
    ];
    let path = folder.path().join("gateway.toml");
    fs::write(&path, config.concat())?;
    let mut command = Command::new("prlimit");
    command.arg(format!("--as={MEMORY_CAP}")).arg(&fairness.program);
    command.args(["serve", "--http", &port.to_string(), "--config"]).arg(path);
    command.env("MCPBAY_STATE_DIR", folder.path().join("state")).stdin(Stdio::null());
    let gateway = command
        .stderr(fs::File::create(folder.path().join("stderr"))?)
        .kill_on_drop(true)
        .spawn()?;
    until_open(port).await.map(|()| gateway)
}

/// Makes calls at a steady rate. A call that is delayed by the previous one is timed from when it
/// was due, so a long stall counts for all the calls that it delays.
fn call_for(port: u16, time: Duration) -> Calls {
    let call =
        request("bob", "", "", &abuse::call("good__echo", serde_json::json!({ "text": "42" })));
    let (began, mut connection) = (Instant::now(), None);
    let mut calls = Calls { latencies: Vec::new(), failed: 0 };
    for due in (0..).map(|number| began + number * CALL_GAP).take_while(|due| *due < began + time) {
        let start = match due.checked_duration_since(Instant::now()) {
            Some(early) => {
                std::thread::sleep(early);
                Instant::now()
            }
            None => due,
        };
        let is_abandoned = began.elapsed() > 3 * time;
        if is_abandoned || exchange(&mut connection, port, &call).is_err() {
            (calls.failed, connection) = (calls.failed + 1, None);
        }
        calls.latencies.push(start.elapsed().as_secs_f64() * 1e6);
    }
    calls.latencies.sort_by(f64::total_cmp);
    calls
}

fn exchange(connection: &mut Option<BufReader<TcpStream>>, port: u16, call: &[u8]) -> Result<()> {
    let stream = match connection {
        Some(stream) => stream,
        None => connection.insert(BufReader::new(TcpStream::connect(("127.0.0.1", port))?)),
    };
    stream.get_ref().set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.get_mut().write_all(call)?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the connection was closed");
    }
    let mut body = vec![0; abuse::header(&head, "content-length").context("no length")?.parse()?];
    stream.read_exact(&mut body)?;
    ensure!(str::from_utf8(&body)?.contains(r#""text":"42""#), "a wrong reply");
    Ok(())
}

impl Calls {
    fn quantile(&self, quantile: f64) -> f64 {
        self.latencies[((self.latencies.len() - 1) as f64 * quantile) as usize]
    }
}
