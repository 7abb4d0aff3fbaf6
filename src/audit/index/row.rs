//! A call's row in the index. The result is the same in whichever order segments are read.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    audit::{
        CallId, Outcome,
        line::{Kind, Line},
        segment::WriterId,
    },
    store::{Row, Value},
};

/// A call as the index stores it: all of its records combined.
///
/// The texts are untrusted. Pass them through [`crate::audit::printable`] for a terminal.
#[derive(Debug, Default, Serialize)]
pub struct Logged {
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

impl Logged {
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
                (self.client, self.profile) = (line.client, line.profile);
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

    fn settle(&mut self, outcome: Outcome, time: i64) {
        (self.outcome, self.settled) = (outcome, time);
        (self.duration_us, self.bytes_out, self.error, self.result) = (None, None, None, None);
    }

    /// Reads a row that has the [`COLUMNS`].
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        let text = |row: &mut Row| anyhow::Ok(row.text_or_null()?.map(str::to_owned));
        let json = |row: &mut Row| anyhow::Ok(text(row)?.map(RawValue::from_string).transpose()?);
        let id = CallId { micros: row.number()?, serial: row.number()? };
        Ok(Self {
            time: id.time(),
            id,
            resumed: row.number()?,
            writer: row.number()?,
            settled: row.number()?,
            outcome: row.text()?.parse().map_err(anyhow::Error::msg)?,
            duration_us: row.number_or_null()?,
            user: row.text()?.to_owned(),
            server: text(row)?,
            tool: text(row)?.unwrap_or_default(),
            client: row.text()?.to_owned(),
            profile: text(row)?,
            method: row.text()?.to_owned(),
            trace_id: text(row)?,
            bytes_in: row.number()?,
            bytes_out: row.number_or_null()?,
            arguments: row.number().and_then(|_revision| json(row))?,
            error: text(row)?,
            result: json(row)?,
        })
    }

    /// The name and value of each column of `audit_calls`.
    pub(super) fn values(&self, revision: i64) -> [Value<'_>; 20] {
        [
            self.id.micros.into(),
            self.id.serial.into(),
            self.resumed.into(),
            self.writer.into(),
            self.settled.into(),
            self.outcome.as_str().into(),
            self.duration_us.into(),
            self.user.as_str().into(),
            self.server.as_deref().into(),
            self.has_begun().then_some(self.tool.as_str()).into(),
            self.client.as_str().into(),
            self.profile.as_deref().into(),
            self.method.as_str().into(),
            self.trace_id.as_deref().into(),
            self.bytes_in.into(),
            self.bytes_out.into(),
            revision.into(),
            self.arguments.as_deref().map(RawValue::get).into(),
            self.error.as_deref().into(),
            self.result.as_deref().map(RawValue::get).into(),
        ]
    }
}
