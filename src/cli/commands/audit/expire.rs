//! `mcpbay audit expire`

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::{
    admin::with_journal,
    audit::{Index, Segment, utc_day},
    cli::terminal::{confirm, notify},
    config::{Audit, Config},
    store::State,
};

/// A gateway in daily use deletes a day's records within this time after they pass `keep`.
const USUAL_DELAY: Duration = Duration::from_secs(3 * 24 * 3600);

/// Delete the days that are older than `keep` by today's date
#[derive(clap::Args)]
pub(crate) struct Expire {
    /// Delete without asking
    #[arg(long, short)]
    yes: bool,
}

impl Expire {
    pub(crate) async fn run(self, state: &State, config: &Config) -> Result<ExitCode> {
        let keep =
            config.audit.keep.context("nothing expires until `keep` is set under [audit]")?;
        let old = Index::new(state).older_than(keep.0).await?;
        let today = utc_day(Timestamp::now());
        let Some(days) = describe_days(&old) else {
            eprintln!("Today is {today}, and no day is older than `keep` ({keep}).");
            return Ok(ExitCode::SUCCESS);
        };
        eprintln!("Today is {today}. Older than `keep` ({keep}): {days}.");
        if !self.yes {
            ensure!(io::stdin().is_terminal(), "nothing was deleted; add --yes to delete that");
            if !confirm("Delete that for good?").await? {
                return Ok(ExitCode::FAILURE);
            }
        }
        with_journal(config, notify, async |journal| {
            journal.event("audit_expired", None, &days);
            journal.delete(old).await
        })
        .await?;
        eprintln!("Deleted.");
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns a warning for `mcpbay check` if records have stayed longer than they do in daily use.
pub(crate) async fn overdue_warning(state: &State, settings: &Audit) -> Option<String> {
    let age = settings.keep?.0.saturating_add(USUAL_DELAY);
    let days = describe_days(&Index::new(state).older_than(age).await.ok()?)?;
    Some(format!(
        "the audit log has records that are overdue for deletion under `keep`: {days}. If today's \
         date is right, run `mcpbay audit expire`"
    ))
}

fn describe_days(segments: &BTreeSet<Segment>) -> Option<String> {
    let days: BTreeSet<_> = segments.iter().map(|segment| segment.day).collect();
    let (first, last) = (days.first()?, days.last()?);
    Some(match days.len() {
        1 => format!("1 day, {first}"),
        count => format!("{count} days, from {first} to {last}"),
    })
}
