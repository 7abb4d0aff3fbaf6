//! `mcpbay audit` without a subcommand: the calls, or the events.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::{
    catch_up,
    filters::Filters,
    print::{Format, Printer, Row, or_blank},
};
use crate::audit::{
    CALL_COLUMNS, Event, Filter, Index, LoggedCall, Outcome, format_duration, shorten_project,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_PROJECT_CHARS: usize = 32;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Show the newest N
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,

    /// Show all
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    /// Then show each further call, once it has an outcome
    #[arg(long, short)]
    follow: bool,

    /// Show reloads, administrative changes and refused logins in place of calls
    #[arg(long, conflicts_with_all = ["follow", "host", "project", "server", "tool", "outcome"])]
    events: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub(crate) async fn run(self, index: &Index) -> Result<()> {
        catch_up(index).await?;
        let (mut filter, newest) = (Filter::from(self.filters), (!self.all).then_some(self.limit));
        if self.events {
            let printer = Arc::new(Mutex::new(Printer::new::<Event>(self.format)?));
            index.events(filter, newest, print_to(&printer)).await?;
            return Ok(printer.lock().flush()?);
        }
        let printer = Arc::new(Mutex::new(Printer::new::<LoggedCall>(self.format)?));
        let mut revision = index.calls(filter.clone(), newest, print_to(&printer)).await?;
        printer.lock().flush()?;
        if !self.follow {
            return Ok(());
        }
        if filter.outcomes.is_empty() {
            filter.outcomes.extend(Outcome::ALL.into_iter().filter(|&it| it != Outcome::Running));
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            catch_up(index).await?;
            let changed = Filter { changed_after: Some(revision), ..filter.clone() };
            revision = index.calls(changed, None, print_to(&printer)).await?;
            printer.lock().flush()?;
        }
    }
}

/// Returns a callback that prints each row. The printer is shared, because the callback runs on
/// the thread that reads the rows.
fn print_to<R: Row>(printer: &Arc<Mutex<Printer>>) -> impl Fn(R) -> Result<()> + use<R> {
    let printer = printer.clone();
    move |row| Ok(printer.lock().print(&row)?)
}

fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%F %T").to_string()
}

impl Row for LoggedCall {
    const TABLE_HEADER: &[&str] =
        &["TIME", "USER", "HOST", "PROJECT", "TOOL", "OUTCOME", "TOOK", "ARGUMENTS", "ERROR"];
    const OPTIONAL_COLUMNS: &[&str] = &["HOST", "PROJECT"];
    const CSV_HEADER: &[&str] = CALL_COLUMNS;

    fn table_cells(&self) -> Vec<String> {
        vec![
            local_time(self.time),
            self.user.clone(),
            self.client.clone(),
            or_blank(self.project.as_ref().map(|it| shorten_project(it, MAX_PROJECT_CHARS))),
            self.tool.clone(),
            self.outcome.as_str().into(),
            or_blank(self.duration_us.map(format_duration)),
            or_blank(self.arguments.as_deref().map(RawValue::get)),
            or_blank(self.error.as_ref()),
        ]
    }
}

impl Row for Event {
    const TABLE_HEADER: &[&str] = &["TIME", "EVENT", "USER", "DETAIL"];
    const CSV_HEADER: &[&str] = &["time", "event", "user", "detail"];

    fn table_cells(&self) -> Vec<String> {
        let user = or_blank(self.user.as_ref());
        vec![local_time(self.time), self.event.clone(), user, self.detail.clone()]
    }
}
