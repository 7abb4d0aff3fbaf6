//! A call's row in the index. The result is the same in whichever order segments are read.

use std::sync::LazyLock;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    audit::{
        CallId, Outcome,
        segment::{Kind, Line, WriterId},
    },
    store::{Row, Value},
};

/// The names of the columns of `audit_calls`, in the order of [`LoggedCall::columns`].
pub(crate) static COLUMNS: LazyLock<[&str; 22]> =
    LazyLock::new(|| LoggedCall::default().columns(0).map(|(name, _)| name));

/// A call as the index stores it: all of its records combined.
///
/// The texts are untrusted. Pass them through [`crate::escape::printable`] for a terminal.
#[derive(Debug, Default, Serialize)]
pub struct LoggedCall {
    pub time: Timestamp,
    pub id: CallId,
    pub user: String,
    pub client: String,
    pub profile: Option<String>,
    pub server: Option<String>,
    pub method: String,
    pub tool: String,
    pub outcome: Outcome,
    pub duration_us: Option<i64>,
    pub bytes_in: i64,
    pub bytes_out: Option<i64>,
    pub trace_id: Option<String>,
    /// The arguments of the call's latest round.
    pub arguments: Option<Box<RawValue>>,
    pub error: Option<String>,
    pub result: Option<Box<RawValue>>,
    pub project: Option<String>,
    /// When the user was added, in microseconds. Records of release 0.1.0 do not say.
    #[serde(skip)]
    pub user_added_us: Option<i64>,
    /// When the latest round began, in microseconds.
    #[serde(skip)]
    resumed: i64,
    /// The id of the writer that ran the latest round.
    #[serde(skip)]
    writer: i64,
    /// When the call got its current outcome, in microseconds.
    #[serde(skip)]
    settled: i64,
}

impl LoggedCall {
    pub(super) fn new(id: CallId) -> Self {
        Self { time: id.time(), id, ..Self::default() }
    }

    /// Whether the call's first record has been read. Its end can be read first.
    pub(super) fn has_begun(&self) -> bool {
        self.resumed > 0
    }

    /// Applies records in the order of their times. In `lines`, the records of each writer are in
    /// the order of writing. A record never counts as older than the start of its round, even if
    /// the clock was set back.
    pub(super) fn apply_all(&mut self, mut lines: Vec<(Line, WriterId)>) {
        let resumed = Timestamp::from_microsecond(self.resumed).unwrap_or_default();
        let mut round = (WriterId(self.writer as u64), resumed);
        for (line, writer) in &mut lines {
            if *writer == round.0 {
                line.time = line.time.max(round.1);
            }
            if line.kind == Kind::Call {
                round = (*writer, line.time);
            }
        }
        lines.sort_by_key(|(line, _)| line.time);
        lines.into_iter().for_each(|(line, writer)| self.apply(line, writer));
    }

    fn apply(&mut self, line: Line, writer: WriterId) {
        let time = line.time.as_microsecond();
        if time < self.resumed {
            return;
        }
        let has_ended = self.duration_us.is_some();
        match line.kind {
            Kind::Call => {
                if self.settled < time {
                    self.settle(Outcome::Running, time);
                }
                (self.resumed, self.writer) = (time, writer.0 as i64);
                self.user = line.user.unwrap_or_default();
                self.user_added_us = line.user_added_us;
                (self.client, self.project, self.profile) =
                    (line.client, line.project, line.profile);
                (self.server, self.method, self.tool) = (line.server, line.method, line.tool);
                (self.arguments, self.bytes_in) = (line.arguments, line.bytes_in);
                self.trace_id = line.trace_id;
            }
            Kind::Pause if !has_ended && self.settled <= time => self.settle(Outcome::Paused, time),
            Kind::End if !has_ended || time < self.settled => {
                self.settle(line.outcome, time);
                (self.duration_us, self.bytes_out) = (line.duration_us, line.bytes_out);
                (self.error, self.result) = (line.error, line.result);
            }
            _ => {}
        }
    }

    pub(super) fn interrupt_if_run_by(&mut self, ended: &[WriterId]) {
        if self.outcome == Outcome::Running && ended.contains(&WriterId(self.writer as u64)) {
            self.outcome = Outcome::Interrupted;
        }
    }

    /// Sets the outcome, and clears what an earlier `end` record had set.
    fn settle(&mut self, outcome: Outcome, time: i64) {
        (self.outcome, self.settled) = (outcome, time);
        (self.duration_us, self.bytes_out, self.error, self.result) = (None, None, None, None);
    }

    /// Reads a row that has the [`COLUMNS`].
    pub(super) fn read(row: &Row) -> Result<Self> {
        let text = |column| anyhow::Ok(row.string_or_null(column)?.map(str::to_owned));
        let json = |column| anyhow::Ok(text(column)?.map(RawValue::from_string).transpose()?);
        let id = read_id(row)?;
        Ok(Self {
            time: id.time(),
            id,
            resumed: row.integer("resumed")?,
            writer: row.integer("writer")?,
            settled: row.integer("settled")?,
            outcome: row.string("outcome")?.parse()?,
            duration_us: row.integer_or_null("duration")?,
            user: row.string("user_name")?.to_owned(),
            user_added_us: row.integer_or_null("user_added")?,
            server: text("server")?,
            tool: text("tool")?.unwrap_or_default(),
            client: row.string("client")?.to_owned(),
            project: text("project")?,
            profile: text("profile")?,
            method: row.string("method")?.to_owned(),
            trace_id: text("trace_id")?,
            bytes_in: row.integer("bytes_in")?,
            bytes_out: row.integer_or_null("bytes_out")?,
            arguments: json("arguments")?,
            error: text("error")?,
            result: json("result")?,
        })
    }

    /// The name and value of each column of `audit_calls`.
    pub(super) fn columns(&self, revision: i64) -> [(&'static str, Value<'_>); 22] {
        [
            ("began", self.id.micros.into()),
            ("serial", self.id.serial.into()),
            ("resumed", self.resumed.into()),
            ("writer", self.writer.into()),
            ("settled", self.settled.into()),
            ("outcome", self.outcome.as_str().into()),
            ("duration", self.duration_us.into()),
            ("user_name", self.user.as_str().into()),
            ("user_added", self.user_added_us.into()),
            ("server", self.server.as_deref().into()),
            ("tool", self.has_begun().then_some(self.tool.as_str()).into()),
            ("client", self.client.as_str().into()),
            ("project", self.project.as_deref().into()),
            ("profile", self.profile.as_deref().into()),
            ("method", self.method.as_str().into()),
            ("trace_id", self.trace_id.as_deref().into()),
            ("bytes_in", self.bytes_in.into()),
            ("bytes_out", self.bytes_out.into()),
            ("revision", revision.into()),
            ("arguments", self.arguments.as_deref().map(RawValue::get).into()),
            ("error", self.error.as_deref().into()),
            ("result", self.result.as_deref().map(RawValue::get).into()),
        ]
    }
}

pub(crate) fn read_id(row: &Row) -> Result<CallId> {
    Ok(CallId { micros: row.integer("began")?, serial: row.integer("serial")? })
}
