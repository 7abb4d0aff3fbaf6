//! Which calls a query is about, and that as SQL.

use std::{fmt, iter::zip, ops::Range};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::Revision;
use crate::{
    audit::{CallId, Outcome, text::quote},
    config::Period,
    store::{Value, storable},
};

/// A call must meet all that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub user: Option<String>,
    pub server: Option<String>,
    /// `*` stands for any characters, and `?` for one.
    pub tool: Option<String>,
    /// Any of these, unless there are none.
    pub outcomes: Vec<Outcome>,
    /// Found anywhere in the tool, the client, the trace id, the arguments, the error or the result.
    pub text: Option<String>,
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// Older than this call: the next page.
    pub before: Option<CallId>,
    /// New or changed since then: a live tail.
    pub changed_after: Option<Revision>,
}

impl Filter {
    /// Whether it asks nothing of a call but its time.
    pub(super) fn is_by_time_alone(&self) -> bool {
        let Self { user, server, tool, outcomes, text, since: _, until: _, before, changed_after } =
            self;
        [user, server, tool, text].iter().all(|part| part.is_none())
            && (outcomes.is_empty() && before.is_none() && changed_after.is_none())
    }

    /// In microseconds.
    pub(super) fn period(&self) -> Range<i64> {
        let until = self.until.unwrap_or(Timestamp::MAX).as_microsecond();
        self.since.map_or(0, |time| time.as_microsecond().max(0))..until
    }

    /// The text as it was typed, and as it stands in a JSON string if that differs.
    pub(super) fn spellings(&self) -> Vec<String> {
        let Some(text) = &self.text else { return Vec::new() };
        let mut json = Vec::new();
        quote(text, true, usize::MAX, &mut json);
        let json = String::from_utf8_lossy(&json[1..json.len() - 1]);
        let mut spellings = vec![storable(text).into_owned(), json.into_owned()];
        spellings.dedup();
        spellings
    }

    /// On `audit_calls`.
    pub(super) fn for_calls(&self) -> Conditions<'_> {
        let mut all = self.in_time("began");
        all.require("tool || '' IS NOT NULL");
        // The first of these conditions picks the index, which SQLite cannot do without statistics.
        if let Some(revision) = self.changed_after {
            let revision = all.bind(revision.0);
            // A range with both ends is taken for a narrow one, and is not scanned for by time.
            all.require(format_args!("revision > {revision} AND revision < {}", i64::MAX));
            all.has_index = true;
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
            all.require_indexed(
                "tool",
                format!("IN (SELECT name FROM audit_tools WHERE name {like})"),
            );
        }
        for (column, name) in [("server", &self.server), ("user_name", &self.user)] {
            if let Some(name) = name {
                let name = all.bind(name.as_str());
                all.require_indexed(column, format!("= {name}"));
            }
        }
        if let Some(id) = self.before {
            let (began, serial) = (all.bind(id.micros), all.bind(id.serial));
            all.require(format_args!("(began, serial) < ({began}, {serial})"));
        }
        self.search(&mut all, &["tool", "client", "trace_id", "error"], &["arguments", "result"]);
        all
    }

    /// On `audit_events`, which have a time, a user and text.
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

    fn search(&self, all: &mut Conditions, plain: &[&str], json: &[&str]) {
        let mut anywhere = Vec::new();
        let columns = [[json, plain].concat(), json.to_vec()];
        for (text, columns) in zip(self.spellings(), columns).filter(|it| !it.1.is_empty()) {
            let like = all.like(format!("%{}%", escape(&text)));
            anywhere.extend(columns.iter().map(|column| format!("{column} {like}")));
        }
        if !anywhere.is_empty() {
            all.require(format_args!("({})", anywhere.join(" OR ")));
        }
    }
}

/// A bound in time, as people write it.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let moment = text.parse().ok().or_else(local).or_else(ago);
    moment.ok_or(r#"write a time ago, as in 2h or 30d, or a date: 2027-01-31, "2027-01-31 14:00""#)
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")
}

/// What follows `WHERE`. Outside text is only ever in its values.
#[derive(Default)]
pub struct Conditions<'a> {
    all: Vec<String>,
    pub values: Vec<Value<'a>>,
    has_index: bool,
}

impl<'a> Conditions<'a> {
    /// Returns the placeholder for `value`.
    fn bind(&mut self, value: impl Into<Value<'a>>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    fn like(&mut self, pattern: String) -> String {
        format!(r"ILIKE {} ESCAPE '\'", self.bind(pattern))
    }

    fn require(&mut self, condition: impl ToString) {
        self.all.push(condition.to_string());
    }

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
