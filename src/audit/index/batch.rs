//! Turns a batch of journal lines into changes to the index.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    LoggedCall, query,
    row::{COLUMNS, read_id},
    search,
    usage::UsageChanges,
};
use crate::{
    audit::{
        CallId,
        segment::{Kind, Line, Segment, WriterId},
    },
    store::{Sql, Value, insert_statement},
};

/// Records that have been read from the journal, and are stored in one transaction.
#[derive(Default)]
pub(crate) struct Batch {
    calls: BTreeMap<CallId, Vec<(Line, WriterId)>>,
    events: Vec<Line>,
    /// The writers that have ended, and whose last records are in this batch.
    ended: Vec<WriterId>,
}

impl Batch {
    pub(crate) fn add(&mut self, line: &[u8], segment: &Segment, offset: u64) {
        let line = match Line::parse(line) {
            Ok(line) => line.storable(),
            Err(why) => {
                return tracing::warn!(
                    "skipped the line at byte {offset} of {segment}: {}; run `mcpbay audit verify`",
                    why.to_string().escape_debug()
                );
            }
        };
        match line.kind {
            Kind::Call | Kind::Pause | Kind::End => {
                let lines = self.calls.entry(line.id).or_insert_with(|| Vec::with_capacity(2));
                lines.push((line, segment.writer));
            }
            Kind::Event => self.events.push(line),
            Kind::Segment | Kind::Expiry | Kind::Adoption => {}
        }
    }

    pub(crate) fn end_writer(&mut self, writer: WriterId) {
        self.ended.push(writer);
    }

    pub(crate) fn store(mut self, sql: &Sql) -> Result<()> {
        let events = self.events.iter().map(|line| -> [Value; _] {
            let (kind, detail) = (line.event.as_str(), line.detail.as_str());
            let time = line.time.as_microsecond();
            [time.into(), kind.into(), line.user.as_deref().into(), detail.into()]
        });
        sql.execute_each(&insert_statement("audit_events", query::EVENT_COLUMNS), events)?;

        for table in &search::TABLES {
            table.add(sql, self.calls.values().flatten().map(|(line, _)| line))?;
        }

        // The clock is used only so that the revision still increases after the index has been
        // lost.
        let revision = Timestamp::now().as_microsecond().max(query::revision(sql)?.0 + 1);
        sql.execute("UPDATE audit_revision SET revision = $1", &[revision.into()])?;
        let mut usage = UsageChanges::default();
        let mut stored = self.take_stored(sql)?;
        stored.values().for_each(|call| usage.count(call, -1));
        let merge = |(id, lines): (CallId, Vec<(Line, WriterId)>)| {
            let mut call = stored.remove(&id).unwrap_or_else(|| LoggedCall::new(id));
            call.apply_all(lines);
            call.interrupt_if_run_by(&self.ended);
            call
        };
        let calls: Vec<_> = self.calls.into_iter().map(merge).collect();
        calls.iter().for_each(|call| usage.count(call, 1));

        let rows = calls.iter().map(|call| call.columns(revision).map(|(_, value)| value));
        sql.execute_each(&insert_statement("audit_calls", &*COLUMNS), rows)?;
        let tools: BTreeSet<_> = calls.iter().map(|call| call.tool.as_str()).collect();
        let insert = "INSERT INTO audit_tools (name) VALUES ($1) ON CONFLICT DO NOTHING";
        sql.execute_each(insert, tools.into_iter().map(|tool| [tool.into()]))?;
        usage.store(sql)
    }

    /// Deletes from the index the calls that this batch changes, and returns them.
    fn take_stored(&mut self, sql: &Sql) -> Result<BTreeMap<CallId, LoggedCall>> {
        let running = "SELECT began, serial FROM audit_calls
            WHERE outcome <> 'ok' AND outcome = 'running' AND writer = $1";
        let writers = self.ended.iter().map(|writer| [(writer.0 as i64).into()]);
        sql.query_each(running, writers, |row| {
            self.calls.entry(read_id(row)?).or_default();
            Ok(())
        })?;
        let newest = sql.number("SELECT MAX(began) FROM audit_calls", &[])?;
        let candidates = self.calls.keys().take_while(|id| Some(id.micros) <= newest);
        let key = |id: &CallId| [id.micros.into(), id.serial.into()];
        let mut stored = BTreeMap::new();
        sql.query_each(&query::select_by_id(), candidates.map(key), |row| {
            let call = LoggedCall::read(row)?;
            stored.insert(call.id, call);
            Ok(())
        })?;
        let delete = "DELETE FROM audit_calls WHERE began = $1 AND serial = $2";
        sql.execute_each(delete, stored.keys().map(key))?;
        Ok(stored)
    }
}
