//! The command line. Data goes to stdout, and everything else to stderr.

mod commands;
mod listings;
mod process;
mod table;
mod terminal;

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::anyhow;
use clap::Parser;
use tokio::runtime;

use self::commands::Command;
use crate::{
    app::{App, Options, RunMode, key},
    config::{Location, paths},
    gateway::{Caller, Gateway},
    identity::Access,
    local,
    logging::{self, Log},
    workspace::Origin,
};

const EXAMPLES: &str = "\
Examples:
  mcpbay import                  Take over the servers of your hosts
  mcpbay check                   Start them all, and see what to fix
  mcpbay install cherry-studio   Get the one entry that replaces them
  mcpbay audit --since 2h        See what was called";

/// An MCP gateway: many servers and a system monitor behind one endpoint.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    /// The config file [default: gateway.toml in the platform's config folder]
    #[arg(long, global = true, env = "MCPBAY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

pub fn main() -> ExitCode {
    #[cfg(unix)]
    if crate::upstream::sweep::run_if_requested() {
        return ExitCode::SUCCESS;
    }
    let cli = Cli::parse();
    if matches!(&cli.command, Command::Serve(serve) if serve.launch) {
        return if local::launch().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let log = logging::start(matches!(cli.command, Command::Serve(_)));
    let outcome = run(cli, log);
    log.flush();
    match outcome {
        Ok(code) => code,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::notify(&format!("mcpbay: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Whether stdout was closed by its reader, such as `head`, which is not a failure.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

fn run(Cli { config, command }: Cli, log: &'static Log) -> anyhow::Result<ExitCode> {
    process::disable_dumping()?;
    let location = Location::find(config)?;
    // One client, or one core, is served fastest by one thread.
    let has_many_clients = matches!(&command, Command::Serve(serve) if serve.is_http());
    let mut builder = if has_many_clients && std::thread::available_parallelism()?.get() > 1 {
        runtime::Builder::new_multi_thread()
    } else {
        runtime::Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        process::ignore_file_size_signal()?;
        process::raise_descriptor_limit();
        // These commands need the key only to record their edit, so it is checked before they edit.
        if matches!(command, Command::Add(_) | Command::Remove(_) | Command::Import(_)) {
            let store = location.load_store().ok().flatten();
            key::check(paths::state_dir()?, store.as_ref()).await?;
        }
        command.run(location, log).await
    });
    // A blocking read of stdin cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}

/// Starts a gateway, runs `command` as its client, and stops the gateway however the command ends.
async fn with_gateway<T>(
    location: Location,
    profile: Option<&str>,
    command: impl AsyncFnOnce(&Arc<Gateway>, Caller) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let config = location.load_for(profile)?;
    let state = key::open_state(config.store.as_ref()).await?;
    let options = Options { location, mode: RunMode::Personal, profile: profile.map(Arc::from) };
    let app = App::start(options, config, state).await;
    let workspace = app.reloader.attach(Origin::current(), profile).await?;
    let caller = app.gateway.internal_caller(Access::local(profile, Some(workspace)), "mcpbay");
    let outcome = tokio::select! {
        outcome = command(&app.gateway, caller) => outcome,
        () = process::stop_signal()? => Err(anyhow!("interrupted")),
    };
    app.stop().await;
    outcome
}
