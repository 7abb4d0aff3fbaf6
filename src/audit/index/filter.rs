//! Filters for calls and events, and their translation to SQL conditions.

use std::{
    fmt,
    iter::zip,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::usage::DAY;
use crate::{
    audit::{CallId, Outcome, project::project_name, text::quote},
    config::Period,
    store::{Value, storable},
};

/// Selects the calls that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub user: Option<String>,
    /// Selects the calls of the user who was added at this time, and not those of another user of
    /// the same name. Records of release 0.1.0 do not have the time, and always match.
    pub user_added: Option<Timestamp>,
    /// The name of the client.
    pub host: Option<String>,
    /// An absolute path. It selects the projects in and below that folder.
    pub project: Option<PathBuf>,
    pub server: Option<String>,
    /// A pattern for the tool's name, in which `*` matches any characters and `?` matches one.
    pub tool: Option<String>,
    /// The accepted outcomes. An empty list accepts all.
    pub outcomes: Vec<Outcome>,
    /// Text to find in the tool, the client, the trace id, the arguments, the error or the result.
    pub text: Option<String>,
    pub since: Option<Timestamp>,
    /// The end of the period, which is not included.
    pub until: Option<Timestamp>,
    /// Selects calls that are older than this one, to get the next page.
    pub before: Option<CallId>,
    /// Selects calls that were added or changed after this revision, to follow the log live.
    pub changed_after: Option<IndexRevision>,
}

/// A number that increases with each change to the index. See [`Filter::changed_after`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexRevision(pub(super) i64);

impl Filter {
    /// Whether the filter restricts only the time of a call.
    pub(super) fn is_time_only(&self) -> bool {
        let Self {
            user,
            user_added,
            host,
            project,
            server,
            tool,
            outcomes,
            text,
            before,
            changed_after,
            since: _,
            until: _,
        } = self;
        [user, host, server, tool, text].iter().all(|part| part.is_none())
            && (user_added.is_none() && project.is_none() && outcomes.is_empty())
            && (before.is_none() && changed_after.is_none())
    }

    /// The selected period, in microseconds.
    pub(super) fn period(&self) -> Range<i64> {
        let until = self.until.unwrap_or(Timestamp::MAX).as_microsecond();
        self.since.map_or(0, |time| time.as_microsecond().max(0))..until
    }

    /// Returns the search text as it was typed and, if that differs, as escaped in a JSON string.
    pub(super) fn search_texts(&self) -> Vec<String> {
        let Some(text) = &self.text else { return Vec::new() };
        let mut json = Vec::new();
        quote(text, true, usize::MAX, &mut json);
        let json = String::from_utf8_lossy(&json[1..json.len() - 1]);
        let mut search_texts = vec![storable(text).into_owned(), json.into_owned()];
        search_texts.dedup();
        search_texts
    }

    /// Returns the conditions for `audit_calls`.
    pub(super) fn for_calls(&self) -> Conditions<'_> {
        let mut all = self.in_time("began");
        // A call has no tool until its first record is read. `|| ''` keeps the planner from using
        // the index on `tool` for this condition.
        all.require("tool || '' IS NOT NULL");
        // The first of the following conditions selects the SQL index. SQLite cannot choose well by
        // itself, because it has no statistics.
        if let Some(revision) = self.changed_after {
            let revision = all.bind(revision.0);
            // The planner assumes that a range with two ends is narrow, and so uses the index on
            // `revision` instead of scanning by time.
            all.require(format_args!("revision > {revision} AND revision < {}", i64::MAX));
            all.has_index = true;
        }
        // The project and the host come first, because only their indexes hold all the columns.
        if let Some(folder) = &self.project {
            let projects = all.projects_in(folder);
            all.require("project IS NOT NULL");
            all.require_indexed("project", format!("IN ({projects})"));
        }
        if let Some(host) = &self.host {
            let host = all.bind(host.as_str());
            all.require_indexed("client", format!("= {host}"));
        }
        if !self.outcomes.is_empty() {
            let outcomes: Vec<_> = self.outcomes.iter().map(|it| all.bind(it.as_str())).collect();
            let any_of = format!("IN ({})", outcomes.join(", "));
            if self.outcomes.contains(&Outcome::Ok) {
                all.require(format_args!("outcome {any_of}"));
            } else {
                all.require("outcome <> 'ok'");
                all.require_indexed("outcome", any_of);
            }
        }
        if let Some(tool) = &self.tool {
            let like = all.like(escape(&storable(tool)).replace('*', "%").replace('?', "_"));
            let matching = format!("IN (SELECT name FROM audit_tools WHERE name {like})");
            all.require_indexed("tool", matching);
        }
        for (column, name) in [("server", &self.server), ("user_name", &self.user)] {
            if let Some(name) = name {
                let name = all.bind(name.as_str());
                all.require_indexed(column, format!("= {name}"));
            }
        }
        if let Some(added) = self.user_added {
            let added = all.bind(added.as_microsecond());
            all.require(format_args!("COALESCE(user_added, {added}) = {added}"));
        }
        if let Some(id) = self.before {
            let (began, serial) = (all.bind(id.micros), all.bind(id.serial));
            all.require(format_args!("(began, serial) < ({began}, {serial})"));
        }
        self.search(&mut all, &["tool", "client", "trace_id", "error"], &["arguments", "result"]);
        all
    }

    /// Returns the conditions for `audit_events`. Only the time, the user and the text apply.
    pub(super) fn for_events(&self) -> Conditions<'_> {
        let mut all = self.in_time("happened");
        if let Some(user) = &self.user {
            let user = all.bind(user.as_str());
            all.require(format_args!("user_name = {user}"));
        }
        self.search(&mut all, &["kind", "detail"], &[]);
        all
    }

    fn in_time(&self, column: &str) -> Conditions<'_> {
        let mut all = Conditions::default();
        for (comparison, time) in [(">=", self.since), ("<", self.until)] {
            if let Some(time) = time {
                let time = all.bind(time.as_microsecond());
                all.require(format_args!("{column} {comparison} {time}"));
            }
        }
        all
    }

    /// Requires the search text in one of the `plain` columns or, also JSON-escaped, in one of the
    /// `json` columns.
    fn search(&self, all: &mut Conditions, plain: &[&str], json: &[&str]) {
        let mut anywhere = Vec::new();
        let columns = [[json, plain].concat(), json.to_vec()];
        for (text, columns) in zip(self.search_texts(), columns).filter(|it| !it.1.is_empty()) {
            let like = all.like(format!("%{}%", escape(&text)));
            anywhere.extend(columns.iter().map(|column| format!("{column} {like}")));
        }
        if !anywhere.is_empty() {
            all.require(format_args!("({})", anywhere.join(" OR ")));
        }
    }
}

/// Parses a point in time: a timestamp, a local date or time, or a duration before now.
pub(crate) fn parse_time(text: &str) -> Result<Timestamp> {
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let time = text.parse().ok().or_else(local).or_else(ago);
    time.context(r#"write a time ago, as in 2h or 30d, or a date: 2027-01-31, "2027-01-31 14:00""#)
}

/// Escapes the characters that are special in a `LIKE` pattern.
fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")
}

/// The conditions of a `WHERE` clause. Untrusted text appears only in the bound values.
#[derive(Default)]
pub(crate) struct Conditions<'a> {
    all: Vec<String>,
    pub values: Vec<Value<'a>>,
    /// Whether a condition has already selected the SQL index to use.
    has_index: bool,
}

impl<'a> Conditions<'a> {
    /// Binds `value`, and returns its placeholder.
    fn bind(&mut self, value: impl Into<Value<'a>>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    fn like(&mut self, pattern: String) -> String {
        format!(r"ILIKE {} ESCAPE '\'", self.bind(pattern))
    }

    /// Returns a query for the recorded projects in and below `folder`. The daily totals name each
    /// project. With a list of names, a page reads only the newest calls of each.
    fn projects_in(&mut self, folder: &Path) -> String {
        let folder: PathBuf = folder.components().collect();
        // Joining nothing appends a separator, unless the path ends with one.
        let [name, prefix] = [&folder, &folder.join("")].map(|it| project_name(it).into_owned());
        let length = prefix.chars().count();
        let (name, prefix) = (self.bind(name), self.bind(prefix));
        let fold_case = if cfg!(target_os = "linux") { "" } else { "LOWER" };
        format!(
            "SELECT name FROM audit_usage WHERE dimension = 'project' AND span = {DAY}
             AND ({fold_case}(name) = {fold_case}({name})
                 OR {fold_case}(SUBSTR(name, 1, {length})) = {fold_case}({prefix}))"
        )
    }

    fn require(&mut self, condition: impl ToString) {
        self.all.push(condition.to_string());
    }

    /// Adds a condition on a column that has an SQL index. Only the first such index is used.
    fn require_indexed(&mut self, column: &str, test: String) {
        let hide_from_planner = if self.has_index { " || ''" } else { "" };
        self.require(format_args!("{column}{hide_from_planner} {test}"));
        self.has_index = true;
    }
}

impl fmt::Display for Conditions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all.is_empty() { f.write_str("TRUE") } else { f.write_str(&self.all.join(" AND ")) }
    }
}
