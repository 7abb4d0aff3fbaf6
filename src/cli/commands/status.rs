//! `mcpbay status`

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use serde::Serialize;

use crate::{
    app::{HostReport, InstanceReport, Report},
    cli::{table::Table, terminal::print_indented, with_gateway},
    config::Location,
    escape::{printable, readable},
    local::{Kind, Record, Request, RunningGateway},
    upstream::ServerState,
};

const NO_VALUE: &str = "-";

/// Show the running gateways, their hosts and their servers. It starts nothing
#[derive(Args)]
pub(crate) struct Status {
    /// Print a JSON array, with one object for each gateway
    #[arg(long)]
    json: bool,
}

/// One gateway in the JSON output. It has either an error or a status.
#[derive(Serialize)]
struct Entry<'a> {
    kind: Kind,
    pid: u32,
    version: &'a str,
    error: Option<String>,
    #[serde(flatten)]
    status: Option<Report>,
}

impl Status {
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let gateways = RunningGateway::all(&location)?;
        if self.json {
            let entries: Vec<_> = join_all(gateways.iter().map(ask)).await;
            let json = serde_json::to_string(&Vec::from_iter(
                entries.into_iter().flatten().map(|it| it.1),
            ))?;
            return Ok(writeln!(io::stdout(), "{}", printable(&json))?);
        }
        // Each gateway is printed when it answers, so that a suspended one delays no other.
        let mut answers: FuturesUnordered<_> = gateways.iter().map(ask).collect();
        let mut is_first = true;
        while let Some(answer) = answers.next().await {
            let Some((gateway, entry)) = answer else { continue };
            if !std::mem::take(&mut is_first) {
                print_indented("")?;
            }
            match entry.status {
                Some(status) => print_gateway(gateway, &status)?,
                None => print_indented(&format!("{gateway}: {}", entry.error.unwrap_or_default()))?,
            }
        }
        if is_first { print_configured(location).await } else { Ok(()) }
    }
}

async fn ask(gateway: &RunningGateway) -> Option<(&RunningGateway, Entry<'_>)> {
    let (status, error) = match gateway.request(&Request::Status).await.transpose()? {
        Ok((status, _)) => (Some(status), None),
        Err(error) => (None, Some(format!("{error:#}"))),
    };
    let Record { kind, pid, ref version, .. } = gateway.record;
    Some((gateway, Entry { kind, pid, version, error, status }))
}

/// Shows what is known of the servers without starting them.
async fn print_configured(location: Location) -> Result<()> {
    print_indented(&format!("No gateway is running for {}.", location.path.display()))?;
    with_gateway(location, None, async |gateway, caller| {
        gateway.catalog.bind(&caller.selector).await?;
        let rows = InstanceReport::all(gateway);
        let rows = rows.into_iter().map(|it| [it.server, cell(it.tools), cell(it.version)]);
        Ok(print_table(["SERVER", "TOOLS", "VERSION"], rows)?)
    })
    .await
}

fn print_gateway(gateway: &RunningGateway, status: &Report) -> io::Result<()> {
    let address = status.http.as_ref().map(|url| format!(", at {url}")).unwrap_or_default();
    print_indented(&format!("{gateway}{address}"))?;
    if let Some(error) = &status.config_error {
        print_indented(&format!("  The config on disk is not in force:\n{error}"))?;
    }
    let host =
        |it: &HostReport| [cell(it.client.as_ref()), it.project.clone(), cell(it.profile.as_ref())];
    print_table(["HOST", "PROJECT", "PROFILE"], status.hosts.iter().map(host))?;

    let servers = status.instances.chunk_by(|a, b| a.server == b.server);
    let titles = ["SERVER", "STATE", "PID", "HOSTS", "TOOLS", "RESTARTS", "VERSION", "FOR"];
    print_table(titles, servers.flat_map(rows_of_server))?;
    let mut errors: Vec<_> = (status.instances.iter())
        .filter_map(|it| {
            Some(format!("  Last error of {}: {}", it.server, it.last_error.as_ref()?))
        })
        .collect();
    errors.dedup();
    errors.iter().try_for_each(|error| print_indented(error))
}

/// Returns a row for each instance that is not stopped, or one row if all are. Every project has a
/// stopped instance of every server, and those would hide the others.
fn rows_of_server(instances: &[InstanceReport]) -> Vec<[String; 8]> {
    let row = |it: &InstanceReport, owner: Option<String>| {
        let (hosts, restarts) = (it.hosts.to_string(), it.restarts.to_string());
        let (pid, tools, version) = (cell(it.pid), cell(it.tools), cell(it.version.as_ref()));
        [
            it.server.clone(),
            it.state.as_str().into(),
            pid,
            hosts,
            tools,
            restarts,
            version,
            cell(owner),
        ]
    };
    let active = instances.iter().filter(|it| it.state != ServerState::Stopped);
    let rows: Vec<_> = active.map(|it| row(it, it.owner())).collect();
    if rows.is_empty() { vec![row(&instances[0], None)] } else { rows }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or(NO_VALUE.into(), |value| value.to_string())
}

/// Prints an indented table after an empty line, unless it has no rows.
fn print_table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let mut table = Table::new(&vec![0; N + 1]);
    for row in [titles.map(String::from)].into_iter().chain(rows) {
        table.add(["".into()].into_iter().chain(row.iter().map(|cell| readable(cell, &[]))));
    }
    print_indented("")?;
    table.flush()
}
