//! `mcpbay logs`

use std::{
    cell::{Cell, RefCell},
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Args;
use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use tokio::time::interval;

use crate::{
    cli::terminal::{notify, notify_indented},
    config::Location,
    escape::readable,
    local::{Chunk, Record, Request, RunningGateway},
};

/// How often `--follow` looks for gateways that have started.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// Show the last lines that a server has written to stderr, in every running gateway
#[derive(Args)]
pub(crate) struct Logs {
    /// The server's name in the config
    server: String,
    /// Keep showing new lines, also from servers and gateways that start later
    #[arg(long, short)]
    follow: bool,
}

/// Prints chunks, with a heading whenever their instance changes.
#[derive(Default)]
struct Printer {
    /// The gateway and the instance of the last chunk.
    last: RefCell<Option<(Record, usize)>>,
    has_headings: Cell<bool>,
}

impl Logs {
    pub(crate) async fn run(self, location: Location) -> Result<ExitCode> {
        let gateways = RunningGateway::all(&location)?;
        // A gateway may still know a server that the file has lost, or run while the file is broken.
        if gateways.is_empty() {
            location.load()?.server(&self.server)?;
            ensure!(self.follow, "no gateway is running for {}", location.path.display());
            notify("No gateway is running. Waiting for one.");
        }
        let printer = Printer { has_headings: Cell::new(gateways.len() > 1), ..Printer::default() };
        if self.follow {
            return self.follow(&location, gateways, &printer).await;
        }
        let reached = try_join_all(gateways.into_iter().map(|it| self.show(it, &printer))).await?;
        if reached.contains(&false) {
            return Ok(ExitCode::FAILURE);
        }
        if printer.last.borrow().is_none() {
            notify(&format!("No instance of `{}` has written to stderr.", self.server));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Follows each gateway once, until the process is interrupted or stdout closes.
    async fn follow(
        &self,
        location: &Location,
        mut seen: Vec<RunningGateway>,
        printer: &Printer,
    ) -> Result<ExitCode> {
        let mut showing: FuturesUnordered<_> =
            seen.iter().map(|it| self.show(it.clone(), printer)).collect();
        let (mut search, mut failures_left) = (interval(SEARCH_INTERVAL), seen.len());
        loop {
            tokio::select! {
                Some(reached) = showing.next() => {
                    // If all of the first gateways refuse, the name is most likely misspelled.
                    if !reached? && failures_left > 0 {
                        failures_left -= 1;
                        if failures_left == 0 && showing.is_empty() {
                            return Ok(ExitCode::FAILURE);
                        }
                    }
                }
                _ = search.tick() => {
                    let now = RunningGateway::all(location)?;
                    let new = now.iter().filter(|it| !seen.contains(it));
                    showing.extend(new.map(|it| self.show(it.clone(), printer)));
                    seen = now;
                }
            }
        }
    }

    /// Prints what one gateway sends. If it cannot be asked, this says why and returns false.
    async fn show(&self, gateway: RunningGateway, printer: &Printer) -> io::Result<bool> {
        let request = Request::Logs { server: self.server.clone(), follow: self.follow };
        match gateway.request::<Vec<Chunk>>(&request).await {
            Ok(Some((chunks, mut connection))) => {
                printer.print(&gateway, &chunks)?;
                while let Ok(chunks) = connection.receive::<Vec<Chunk>>(u64::MAX).await {
                    printer.print(&gateway, &chunks)?;
                }
                Ok(true)
            }
            Ok(None) => Ok(true),
            Err(error) => {
                notify_indented(&format!("{gateway}: {error:#}"));
                Ok(false)
            }
        }
    }
}

impl Printer {
    fn print(&self, gateway: &RunningGateway, chunks: &[Chunk]) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for Chunk { id, instance, skipped, lines } in chunks {
            let source = Some((gateway.record.clone(), *id));
            let last = self.last.replace(source.clone());
            if last != source && (self.has_headings.get() || last.is_some() || chunks.len() > 1) {
                self.has_headings.set(true);
                let owner = instance.owner().map(|it| format!(" for {it}")).unwrap_or_default();
                let pid = instance.pid.map(|pid| format!(", process {pid}")).unwrap_or_default();
                let heading = format!("{}{owner}{pid} ({gateway})", instance.server);
                writeln!(out, "{}", readable(&heading, &[]))?;
            }
            if *skipped > 0 {
                notify(&format!("({skipped} lines are no longer kept)"));
            }
            // The indent keeps a server's line from looking like a heading.
            let indent = if self.has_headings.get() { "  " } else { "" };
            lines
                .iter()
                .try_for_each(|line| writeln!(out, "{indent}{}", readable(line, &['\t'])))?;
        }
        Ok(())
    }
}
