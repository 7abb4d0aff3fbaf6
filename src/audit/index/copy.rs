//! The shared copy of all replicas' journals, which is kept in their database.
//!
//! Lines are copied in the transaction that indexes them. From the copy, any replica can verify and
//! rebuild the whole log, even after the machine that wrote a part of it is gone.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Progress, batch::Batch, segments::checkpoints};
use crate::{
    audit::segment::{Folder, Lines, Segment},
    store::Sql,
};

/// The batch size of a rebuild, which limits its memory use.
const BATCH_LINES: usize = 1 << 16;

pub(crate) fn append(sql: &Sql, segment: &Segment, start: u64, lines: Vec<u8>) -> Result<()> {
    let values = [segment.to_string().into(), i64::try_from(start)?.into(), lines.into()];
    let insert = "INSERT INTO audit_journal (segment, start, lines) VALUES ($1, $2, $3)";
    sql.execute_each(insert, [values]).map(drop)
}

/// Visits each segment that has been indexed, oldest first.
pub(crate) fn read_all(
    sql: &Sql,
    progress: impl Progress,
    mut visit: impl FnMut(Segment, &mut Lines<&[u8]>) -> Result<()>,
) -> Result<()> {
    let checkpoints = checkpoints(sql)?;
    let (mut done, total) = (0, checkpoints.values().map(|checkpoint| checkpoint.bytes).sum());
    for (segment, checkpoint) in checkpoints {
        let select = "SELECT lines FROM audit_journal WHERE segment = $1 ORDER BY start";
        let mut text = Vec::new();
        sql.query(select, &[segment.to_string().into()], |row| {
            row.bytes("lines").map(|lines| text.extend_from_slice(lines))
        })?;
        visit(segment, &mut Lines::new(&text, 0))?;
        done += checkpoint.bytes;
        progress(done, total);
    }
    Ok(())
}

/// Deletes each segment that is incomplete in the copy but complete in `folder`, so that the next
/// catch-up ships it again.
pub(crate) fn drop_damaged(sql: &Sql, folder: &Folder) -> Result<()> {
    let indexed = checkpoints(sql)?;
    for (segment, checkpoint) in indexed.iter().filter(|it| folder.size(it.0) >= it.1.bytes) {
        let name = [segment.to_string().into()];
        let size = "SELECT SUM(LENGTH(lines)) FROM audit_journal WHERE segment = $1";
        if sql.number(size, &name)?.unwrap_or(0) < checkpoint.bytes.try_into()? {
            sql.execute("DELETE FROM audit_journal WHERE segment = $1", &name)?;
            sql.execute("DELETE FROM audit_segments WHERE name = $1", &name)?;
        }
    }
    Ok(())
}

/// Fills an empty index from the copy.
pub(crate) fn replay(sql: &Sql, progress: impl Progress) -> Result<()> {
    read_all(sql, progress, |segment, lines| {
        let mut batch = Batch::default();
        for count in 1.. {
            let offset = lines.offset;
            let Some(line) = lines.read()? else { break };
            batch.add(line, &segment, offset);
            if count % BATCH_LINES == 0 {
                std::mem::take(&mut batch).store(sql)?;
            }
        }
        batch.store(sql)
    })?;
    // Later segments replace earlier ones, so this keeps the state of each writer's last segment.
    let has_ended: BTreeMap<_, _> =
        checkpoints(sql)?.iter().map(|(segment, it)| (segment.writer, it.is_closed)).collect();
    let mut batch = Batch::default();
    for (writer, _) in has_ended.into_iter().filter(|&(_, has_ended)| has_ended) {
        batch.end_writer(writer);
    }
    batch.store(sql)
}
