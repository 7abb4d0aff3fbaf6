//! The options that filter the calls.

use jiff::Timestamp;

use crate::audit::{Filter, Outcome, parse_time};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those to this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only tools, prompts or URIs that match; * is any text
    #[arg(long, value_name = "PATTERN")]
    tool: Option<String>,
    /// Any of: ok, tool_error, error, denied, timeout, cancelled, interrupted, paused, running
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    outcome: Vec<Outcome>,
    /// Only those with this in the tool, client, trace id, arguments, error or result
    #[arg(long)]
    text: Option<String>,
    /// From then on: a time ago, as in 2h or 30d, or a date
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before then
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl From<Filters> for Filter {
    fn from(filters: Filters) -> Self {
        let Filters { user, server, tool, outcome: outcomes, text, since, until } = filters;
        Self { user, server, tool, outcomes, text, since, until, ..Self::default() }
    }
}
