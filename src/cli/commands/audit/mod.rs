//! `mcpbay audit`

mod expire;
mod filters;
mod list;
mod print;
mod stats;
mod verify;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub(super) use self::expire::overdue_warning;
use crate::{
    app::key::open_state,
    audit::{Index, Progress},
    config::Location,
    store::Damaged,
};

/// How long work must run before a progress bar appears.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

/// Show who called what, and what came of it
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Audit {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    list: list::List,
}

#[derive(Subcommand)]
enum Command {
    Stats(Box<stats::Stats>),
    /// Check that no record was changed, removed or reordered
    Verify,
    /// Fill the index anew from the journal
    Rebuild,
    Expire(expire::Expire),
}

impl Audit {
    pub(crate) async fn run(self, location: Location) -> Result<ExitCode> {
        let state = open_state(location.load_store()?.as_ref()).await?;
        let index = Index::new(&state);
        match self.command {
            None => self.list.run(&index).await?,
            Some(Command::Stats(stats)) => stats.run(&index, location).await?,
            Some(Command::Verify) => return verify::run(&index).await,
            Some(Command::Rebuild) => rebuild(&index).await?,
            Some(Command::Expire(expire)) => return expire.run(&state, &location.load()?).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Rebuilds the index, in a new file if the current one turns out to be damaged.
async fn rebuild(index: &Index) -> Result<()> {
    let refill = async || {
        index.check_file().await?;
        index.reset(progress("Indexing")).await?;
        catch_up(index).await
    };
    match refill().await {
        Err(error) if matches!(error.downcast_ref(), Some(Damaged::Index(_))) => {
            eprintln!("The damaged index is now in {}.", index.set_aside().await?.display());
            refill().await
        }
        refilled => refilled,
    }
}

async fn catch_up(index: &Index) -> Result<()> {
    index.catch_up(progress("Indexing")).await
}

/// Shows a progress bar on stderr, if that is a terminal.
pub(super) fn progress(label: &'static str) -> impl Progress {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::hidden()
        .with_style(style.expect("a valid template"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        if bar.is_hidden() && bar.elapsed() > PROGRESS_DELAY {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_length(total);
        bar.set_position(done);
    }
}
