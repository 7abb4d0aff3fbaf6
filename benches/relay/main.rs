//! What a call costs, in mcpbay and in its peers. Linux only; `docs/performance.md` has the method.

mod contender;
mod driver;
mod fairness;
mod load;
mod scale;
mod secure;
#[path = "../support/mod.rs"]
mod support;
mod upstream;
mod usage;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};

use self::{contender::Contender, driver::Sample, load::Load};

#[derive(Parser)]
struct Options {
    /// Only the loads whose name contains this
    filter: Option<String>,
    /// Also the loads that have no target
    #[arg(long)]
    wide: bool,
    /// Multiplies the clients of a small call, and the payload of a large one
    #[arg(long, default_value_t = 1)]
    times: usize,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// For each load in each round
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Another mcpbay binary to compare with
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// The mcp-proxy binary to compare with
    #[arg(long)]
    peer: Option<PathBuf>,
    /// The nginx binary to compare with
    #[arg(long)]
    nginx: Option<PathBuf>,
    /// Measure this endpoint instead. It must serve `upstream` as `pipe__*` and `upstream PORT` as `web__*`
    #[arg(long)]
    url: Option<url::Url>,
    /// The process behind --url, for its CPU time and memory
    #[arg(long)]
    pid: Option<u32>,
    /// Cargo passes this
    #[arg(long, hide = true, global = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Be the near-free server: over stdio, or over HTTP at this port
    Upstream(upstream::Upstream),
    /// Measure many sessions, servers and tools instead, and the commands
    Scale,
    /// Measure one user's calls while another user or server misbehaves
    Fairness(fairness::Fairness),
    /// Be the user who misbehaves, towards the gateway at this port of loopback
    #[command(hide = true)]
    Abuse { abuse: fairness::abuse::Abuse, port: u16 },
    /// Be the server that misbehaves
    #[command(hide = true)]
    BadServer,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut options = Options::parse();
    match options.role.take() {
        Some(Role::Upstream(upstream)) => return upstream::serve(upstream).await,
        Some(Role::Scale) => return scale::measure().await,
        Some(Role::Fairness(fairness)) => return fairness::measure(&fairness, &options).await,
        Some(Role::Abuse { abuse, port }) => return fairness::abuse::run(abuse, port).await,
        Some(Role::BadServer) => return fairness::server::serve(),
        None => {}
    }
    let mut loads = Load::all(options.times);
    loads.retain(|load| {
        (options.wide || load.has_target)
            && load.name.contains(options.filter.as_deref().unwrap_or(""))
    });
    let contenders = match options.url {
        Some(url) => vec![Contender::Given(url, options.pid)],
        None => {
            let others = [
                options.baseline.map(Contender::Baseline),
                options.peer.map(Contender::Peer),
                options.nginx.map(Contender::Nginx),
            ];
            [Contender::Defaults, Contender::Team]
                .into_iter()
                .chain(others.into_iter().flatten())
                .collect()
        }
    };

    contender::leave_the_gateways_core().await?;
    let mut samples: BTreeMap<_, Vec<Sample>> = BTreeMap::new();
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for (row, load) in loads.iter().enumerate() {
            for (column, contender) in
                contenders.iter().enumerate().filter(|(_, contender)| contender.serves(load))
            {
                let running = contender.start(load).await?;
                let sample =
                    driver::measure(running, load, Duration::from_secs_f64(options.seconds)).await;
                let sample = sample.map_err(|error| {
                    error.context(format!("{} under {}", contender.name(), load.name))
                })?;
                samples.entry((row, column)).or_default().push(sample);
            }
        }
    }

    println!(
        "| Load | Gateway | CPU per call, µs | Times mcpbay's | Calls a second | p50, µs | p99, µs | Memory, MiB |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for (&(row, column), rounds) in &samples {
        let [cpu, rate, p50, p99, memory] = medians(rounds);
        let times = cpu / medians(&samples[&(row, 0)])[0];
        let (load, gateway) =
            (if column == 0 { loads[row].name } else { "" }, contenders[column].name());
        println!(
            "| {load} | {gateway} | {cpu:.1} | {times:.2} | {rate:.0} | {p50:.0} | {p99:.0} | {memory:.0} |"
        );
    }
    Ok(())
}

fn medians(rounds: &[Sample]) -> Sample {
    std::array::from_fn(|figure| {
        let mut values: Vec<_> = rounds.iter().map(|round| round[figure]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    })
}
