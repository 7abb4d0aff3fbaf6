//! The command line. Data goes to stdout, and everything else to stderr.

mod add;
mod approve;
mod audit;
mod call;
mod check;
mod console;
mod import;
mod install;
mod key;
mod logging;
mod login;
mod reference;
mod remove;
mod secret;
mod serve;
mod signals;
mod store;
mod text;
mod tools;
mod user;

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use tokio::runtime;

use crate::{
    audit::Journal,
    config::{Config, Location, Store, paths},
    gateway::{Access, Caller, Gateway, Tenure},
    store::State,
};

const NOT_RECORDED: &str = "This change is not in the audit log";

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

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Console(console::Console),
    Tools(tools::Tools),
    Call(call::Call),
    Check(check::Check),
    Import(import::Import),
    Install(install::Install),
    Add(add::Add),
    Remove(remove::Remove),
    Secret(secret::Secret),
    Login(login::Login),
    Logout(login::Logout),
    User(user::User),
    Approve(approve::Approve),
    Audit(Box<audit::Audit>),
    Store(store::Store),
    Key(key::Key),
    Completions(reference::Completions),
    Schema(reference::Schema),
}

pub fn main() -> ExitCode {
    #[cfg(unix)]
    if crate::upstream::sweep::run_if_asked() {
        return ExitCode::SUCCESS;
    }
    let cli = Cli::parse();
    let log = logging::start(matches!(cli.command, Command::Serve(_)));
    let outcome = run(cli);
    log.flush();
    match outcome {
        Ok(code) => code,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("mcpbay: {}", text::harmless(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { config, command }: Cli) -> anyhow::Result<ExitCode> {
    signals::hide_process()?;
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
        signals::survive_size_limit()?;
        signals::raise_descriptor_limit();
        // These edit the config before they record that, which takes the key.
        if matches!(command, Command::Add(_) | Command::Remove(_) | Command::Import(_)) {
            let store = location.load_store().ok().flatten();
            key::check(paths::state_dir()?, store.as_ref()).await?;
        }
        match command {
            Command::Serve(serve) => serve.run(location).await,
            Command::Console(console) => console.run(location).await,
            Command::Tools(tools) => tools.run(location).await,
            Command::Call(call) => call.run(location).await,
            Command::Check(check) => check.run(location).await,
            Command::Import(import) => import.run(location).await,
            Command::Install(install) => install.run(location).await,
            Command::Add(add) => add.run(location).await,
            Command::Remove(remove) => remove.run(location).await,
            Command::Secret(secret) => secret.run(location).await,
            Command::Login(login) => login.run(location).await,
            Command::Logout(logout) => logout.run(location).await,
            Command::User(user) => user.run(location).await,
            Command::Approve(approve) => approve.run(location).await,
            Command::Completions(completions) => completions.run(),
            Command::Schema(schema) => schema.run(),
            Command::Audit(audit) => audit.run(location).await,
            Command::Store(store) => store.run(location).await,
            Command::Key(key) => key.run(location).await,
        }
    });
    // A blocking read of stdin cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}

async fn open_state(store: Option<&Store>) -> anyhow::Result<State> {
    Ok(key::open(paths::state_dir()?, store, key::Opener::Command).await?.state)
}

/// For a command that serves. Without its key a lone gateway still starts, writes nothing, and
/// refuses calls with the reason, since a host would show only "connection closed".
async fn open_gateway(
    location: Location,
    config: Config,
    tenure: Tenure,
) -> anyhow::Result<Arc<Gateway>> {
    let opened = key::open(paths::state_dir()?, config.store.as_ref(), key::Opener::Gateway).await;
    let (state, is_mixed) = match opened {
        Err(error) if error.is::<key::KeyError>() && config.store.is_none() => {
            tracing::error!("{error}");
            (State::locked(paths::state_dir()?, &error.to_string()), false)
        }
        opened => opened.map(|it| (it.state, it.is_mixed))?,
    };
    let gateway = start_gateway(location, config, state, tenure).await;
    if is_mixed {
        tracing::warn!("{}", key::NEEDS_REPAIR);
        // By this record, commands can tell which key the gateway has.
        gateway.journal.event("key_repair_needed", None, key::NEEDS_REPAIR);
    }
    Ok(gateway)
}

async fn start_gateway(
    location: Location,
    config: Config,
    state: State,
    tenure: Tenure,
) -> Arc<Gateway> {
    let gateway = Gateway::new(location, config, state, tenure);
    let config = gateway.catalog.config().clone();
    gateway.prepare_credentials(&config).await;
    gateway.read_pins(&config).await;
    gateway
}

/// Puts an administrative change in the audit log.
async fn record(
    config: &Config,
    event: &'static str,
    user: Option<&str>,
    detail: &str,
) -> anyhow::Result<()> {
    let state = open_state(config.store.as_ref()).await?;
    let journal = Journal::open(&state, &config.audit, Arc::default());
    journal.event(event, user, detail);
    journal.close().await;
    if journal.is_failing() {
        eprintln!("{NOT_RECORDED}, which cannot be written.");
    }
    Ok(())
}

/// Runs one command as a client of a gateway of its own, which stops however the command ends.
async fn with_gateway(
    location: Location,
    profile: Option<&str>,
    command: impl AsyncFnOnce(&Arc<Gateway>, Caller) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let config = location.load_for(profile)?;
    let state = open_state(config.store.as_ref()).await?;
    let gateway = start_gateway(location, config, state, Tenure::Personal).await;
    let outcome = tokio::select! {
        outcome = command(&gateway, Caller::internal(Access::local(profile), "mcpbay")) => outcome,
        () = signals::stop()? => Err(anyhow!("interrupted")),
    };
    gateway.stop().await;
    outcome
}
