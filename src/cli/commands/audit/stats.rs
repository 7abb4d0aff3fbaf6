//! `mcpbay audit stats`

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;
use wildmatch::WildMatch;

use super::{
    catch_up,
    filters::Filters,
    print::{Format, Printer, Row, or_blank},
};
use crate::{
    audit::{CallStats, Dimension, Filter, Index, format_duration, shorten_project},
    cli::{terminal, with_gateway},
    config::Location,
};

const MAX_PROJECT_CHARS: usize = 64;

/// Sum up calls, errors and latency, and name the tools that nobody called
#[derive(clap::Args)]
pub(crate) struct Stats {
    /// What each row is
    #[arg(long, value_enum, default_value = "tool")]
    by: By,

    /// Name the uncalled tools of this profile
    #[arg(long)]
    profile: Option<String>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Tool,
    Server,
    User,
    Host,
    Project,
}

#[derive(Serialize)]
struct Usage {
    name: String,
    calls: i64,
    errors: i64,
    p50_us: Option<i64>,
    p95_us: Option<i64>,
}

impl Stats {
    pub(crate) async fn run(self, index: &Index, location: Location) -> Result<()> {
        catch_up(index).await?;
        let filter = Filter::from(self.filters);
        let dimension = match self.by {
            By::Tool => Dimension::Tool,
            By::Server => Dimension::Server,
            By::User => Dimension::User,
            By::Host => Dimension::Host,
            By::Project => Dimension::Project,
        };
        let mut rows = index.stats(filter.clone(), dimension).await?;
        // Uncalled tools are not listed under an outcome or text filter, which hides other calls.
        if dimension == Dimension::Tool && filter.outcomes.is_empty() && filter.text.is_none() {
            let called: HashSet<_> = rows.iter().map(|(name, _)| name.clone()).collect();
            let tools = tools(location, self.profile.as_deref(), &filter).await;
            let tools = tools.unwrap_or_else(|why| {
                terminal::notify(&format!("Uncalled tools are left out: {why:#}"));
                Vec::new()
            });
            let uncalled = tools.into_iter().filter(|name| !called.contains(name));
            rows.extend(uncalled.map(|name| (name, CallStats::default())));
        }

        let mut printer = Printer::new::<Usage>(self.format)?;
        let uncalled = rows.iter().filter(|(_, stats)| stats.calls == 0).count();
        for (mut name, stats) in rows {
            if dimension == Dimension::Project && self.format.is_table() {
                name = shorten_project(&name, MAX_PROJECT_CHARS);
            }
            let percentile = |p| stats.percentile(p).map(|time| time.as_micros() as i64);
            let (p50_us, p95_us) = (percentile(0.5), percentile(0.95));
            let (calls, errors) = (stats.calls, stats.errors);
            printer.print(&Usage { name, calls, errors, p50_us, p95_us })?;
        }
        printer.flush()?;
        if uncalled > 0 && self.format.is_table() {
            let advice = "Each costs the model tokens; `deny` hides one.";
            eprintln!("\nNobody called {uncalled} of these tools. {advice}");
        }
        Ok(())
    }
}

/// Returns the tools that match `filter`, as their servers last listed them. No child is started.
async fn tools(location: Location, profile: Option<&str>, filter: &Filter) -> Result<Vec<String>> {
    let pattern = WildMatch::new_case_insensitive(filter.tool.as_deref().unwrap_or("*"));
    with_gateway(location, profile, async |gateway, caller| {
        // The built-in server is started, because its list is never cached.
        let bound = gateway.catalog.bind(&caller.selector).await?;
        for builtin in bound.reachable().filter(|instance| instance.backend.is_builtin()) {
            builtin.lease(caller.requester()).await?;
        }
        let view = gateway.catalog.bind(&caller.selector).await?.view.clone();
        let matching = view.tools.iter().filter(|(name, tool)| {
            let server = view.mounts[tool.mount].server.name();
            pattern.matches(name) && filter.server.as_ref().is_none_or(|only| only == server)
        });
        Ok(matching.map(|(name, _)| name.clone()).collect())
    })
    .await
}

impl Row for Usage {
    const TABLE_HEADER: &[&str] = &["NAME", "CALLS", "ERRORS", "P50", "P95"];
    const CSV_HEADER: &[&str] = &["name", "calls", "errors", "p50_us", "p95_us"];

    fn table_cells(&self) -> Vec<String> {
        let name = if self.name.is_empty() { "(none)" } else { &self.name };
        let [p50, p95] =
            [self.p50_us, self.p95_us].map(|micros| or_blank(micros.map(format_duration)));
        vec![name.into(), self.calls.to_string(), self.errors.to_string(), p50, p95]
    }
}
