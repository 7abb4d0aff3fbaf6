//! `mcpbay console`

use std::io::{self, Write};

use clap::Args;

use super::serve::run_until;
use crate::{
    app::{App, Options, RunMode},
    cli::process,
    config::Location,
    local::{Background, OpenConsole, Request},
    workspace::Origin,
};

/// Open the web console: see the servers, try a tool, read the audit log
#[derive(Args)]
pub(crate) struct Console {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link to open
    #[arg(long)]
    no_browser: bool,
}

impl Console {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        let (config, port, stop) =
            (location.load()?, self.port.unwrap_or_default(), process::stop_signal()?);
        let Ok(mut gateway) = async { Background::of(&location)?.connect_or_start().await }.await
        else {
            // Hosts have private gateways here, and the console has one too.
            let app =
                App::open(Options { location, mode: RunMode::Personal, profile: None }, config)
                    .await?;
            let console = OpenConsole::new(&app, Origin::current(), port).await?;
            self.show(&console.link)?;
            return run_until(&app, console.serve(stop)).await;
        };
        let link: String =
            gateway.request(&Request::Console { origin: Origin::current(), port }).await?;
        self.show(&link)?;
        tokio::select! {
            () = stop => Ok(()),
            () = gateway.closed() => anyhow::bail!("the gateway has ended; run `mcpbay console` again"),
        }
    }

    fn show(&self, link: &str) -> io::Result<()> {
        eprintln!("This link opens the console once. Ctrl+C stops it.");
        writeln!(io::stdout(), "{link}")?;
        if !self.no_browser {
            #[cfg(unix)]
            let _paused = crate::upstream::sweep::pause_starts();
            let _ = open::that_detached(link);
        }
        Ok(())
    }
}
