//! `mcpbay console`

use std::io::{self, Write};

use clap::Args;

use super::serve::run_until;
use crate::{
    app::{App, Options, RunMode},
    cli::process,
    config::Location,
    console::{self, Role},
    endpoint::http::{self, Socket},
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
        let config = location.load()?;
        let (socket, listener) = Socket::loopback(self.port.unwrap_or_default()).listen().await?;
        let options = Options { location, mode: RunMode::Personal, profile: None };
        let app = App::open(options, config).await?;
        let console = console::Console::new(&app, &socket, Role::Standalone);

        let (link, stop) = (console.create_sign_in_link(), process::stop_signal()?);
        eprintln!("This link opens the console once. Ctrl+C stops it.");
        writeln!(io::stdout(), "{link}")?;
        if !self.no_browser {
            #[cfg(unix)]
            let _paused = crate::upstream::sweep::pause_starts();
            let _ = open::that_detached(&link);
        }
        // Only the console is served: a user of stdio has not asked for MCP on a port.
        let routes = |_mcp, auth| console.routes(auth);
        let serving = http::serve(&app.gateway, (socket, listener), None, routes, stop);
        run_until(&app, serving).await
    }
}
