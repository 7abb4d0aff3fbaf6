//! Measures the time from launch to the tool list with a warm cache, and then the processes,
//! memory and CPU time of an idle host, with the background gateway:
//!
//!     cargo bench --bench startup -- CONFIG

mod support;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const LAUNCHES: usize = 21;

fn main() -> Result<()> {
    let config = std::env::args().skip(1).find(|arg| arg != "--bench").context("name a config")?;
    let state = tempfile::tempdir()?;
    let mcpbay = |command| {
        let mut mcpbay = Command::new(env!("CARGO_BIN_EXE_mcpbay"));
        mcpbay.args([command, "--config", &config]).env("MCPBAY_STATE_DIR", state.path());
        mcpbay
    };
    ensure!(mcpbay("check").status()?.success(), "a server failed");

    let mut times = Vec::new();
    for _ in 0..LAUNCHES {
        let (mut gateway, time, tools) = list(mcpbay("serve"))?;
        times.push((time, tools));
        gateway.wait()?;
    }
    times.sort();
    let ((median, tools), (slowest, _)) = (times[LAUNCHES / 2], times[LAUNCHES - 1]);
    println!("launch to a list of {tools} tools: median {median:.1?}, slowest {slowest:.1?}");

    let (mut gateway, ..) = list(mcpbay("serve"))?;
    let background = support::background_gateway(state.path()).context("no background gateway")?;
    let (roots, mut cpu_before) = ([gateway.id(), background].map(Pid::from_u32), 0);
    for (wait, when) in [(15, "after 15 s"), (60, "after 75 s"), (15, "after 90 s")] {
        sleep(Duration::from_secs(wait));
        let (processes, memory, cpu) = tree(&roots)?;
        let (mib, spent) =
            (memory as f64 / f64::from(1 << 20), cpu - std::mem::replace(&mut cpu_before, cpu));
        println!(
            "{when}: {processes} processes, {mib:.1} MiB resident; {spent} ms more of mcpbay's CPU"
        );
    }
    gateway.wait()?;
    Ok(())
}

/// Starts the gateway and lists its tools as a legacy host does, waiting for each reply in turn.
fn list(mut serve: Command) -> Result<(Child, Duration, usize)> {
    let launched = Instant::now();
    let mut gateway =
        serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (input, output) =
        gateway.stdin.as_mut().zip(gateway.stdout.as_mut()).context("no pipes")?;
    let (mut output, mut reply) = (BufReader::new(output), String::new());
    for (method, params) in
        [("initialize", json!({ "protocolVersion": "2025-11-25" })), ("tools/list", json!({}))]
    {
        input.write_all(
            format!(
                "{}\n",
                json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params })
            )
            .as_bytes(),
        )?;
        reply.clear();
        output.read_line(&mut reply)?;
    }
    let time = launched.elapsed();
    let tools = serde_json::from_str::<Value>(&reply)?["result"]["tools"]
        .as_array()
        .context("no list")?
        .len();
    Ok((gateway, time, tools))
}

/// Returns the number and the memory of `roots` and their descendants, and the roots' own CPU time.
fn tree(roots: &[Pid]) -> Result<(usize, u64, u64)> {
    let mut system = System::new()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().with_memory().with_cpu().without_tasks(),
    );
    let descends = |process: &&Process| {
        std::iter::successors(Some(process.pid()), |pid| system.process(*pid)?.parent())
            .any(|pid| roots.contains(&pid))
    };
    let family: Vec<_> =
        system.processes().values().filter(descends).map(Process::memory).collect();
    let cpu = roots.iter().map(|root| system.process(*root).map(Process::accumulated_cpu_time));
    Ok((family.len(), family.iter().sum(), cpu.sum::<Option<_>>().context("it ended")?))
}
