//! The options that filter the calls.

use std::{io, path::PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use jiff::Timestamp;

use crate::{
    audit::{Filter, Outcome, parse_time},
    config::paths,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those from this host, by the name that the table shows
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Only those from hosts that were started in or below this folder
    #[arg(long, value_name = "FOLDER", value_parser = PathBufValueParser::new().try_map(as_project))]
    project: Option<PathBuf>,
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

/// Returns the path that a host has as its project when it is started in `folder`. The folder may
/// have been deleted since. Only Windows keeps links in the path of the current folder.
fn as_project(folder: PathBuf) -> io::Result<PathBuf> {
    let folder = paths::absolute(&folder)?;
    Ok(if cfg!(windows) { folder } else { paths::resolve_links(&folder) })
}

impl From<Filters> for Filter {
    fn from(filters: Filters) -> Self {
        let Filters { user, host, project, server, tool, outcome: outcomes, text, since, until } =
            filters;
        Self { user, host, project, server, tool, outcomes, text, since, until, ..Self::default() }
    }
}
