//! Adopts segments that were written under another key, for `mcpbay key repair`.
//!
//! Such segments are never rewritten. An `adoption` record under the current key holds the hash of
//! each, and verification relies only on that hash. So an earlier key that has leaked cannot be
//! used to forge records later.
//!
//! Anyone who can write to the state folder can add a key file and segments under that key. So once
//! a segment says that its key is the folder's only key, keys found in the folder are no longer
//! trusted for adoption.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{Fault, VerifyReport};
use crate::{
    audit::{
        Index,
        segment::{Chain, Checksum, Folder, Line, Record, Segment, Writer, WriterId},
    },
    store::{KeyCount, State},
};

/// The segments under other keys, sorted by whether and how they can be adopted.
#[derive(Default)]
pub struct AdoptionPlan {
    /// The segments that are intact under one of the earlier keys.
    pub checked: Vec<(Segment, Checksum)>,
    /// The segments that are under none of the known keys, and so cannot be checked.
    pub unchecked: Vec<(Segment, Checksum)>,
    /// The segments that were changed or forged. They are never adopted.
    pub faulty: BTreeMap<Segment, Fault>,
    /// The segments that an earlier repair adopted. It may have stopped before shipping them.
    adopted: BTreeSet<Segment>,
}

impl Index {
    /// Counts the segments under the current key and under other keys, ignoring empty ones. Only
    /// the first two lines of each are read.
    pub fn count_under_this_key(&self) -> Result<KeyCount> {
        let mut count = KeyCount::default();
        for segment in self.folder.segments()? {
            let Some(mut lines) = self.folder.read(&segment, 0)? else { continue };
            let mut chain = Chain::new(self.folder.key(), &segment);
            let mut next = || anyhow::Ok(lines.read()?.map(|line| chain.check_and_advance(line)));
            // The second line decides if the first one was changed.
            next()?.max(next()?).inspect(|&is_ours| count.add(is_ours));
        }
        Ok(count)
    }

    /// Whether any segment under the current key says that the folder accepted no other key when
    /// the segment was created.
    pub fn has_had_sole_key(&self) -> Result<bool> {
        for segment in self.folder.segments()? {
            let Some(mut lines) = self.folder.read(&segment, 0)? else { continue };
            let mut chain = Chain::new(self.folder.key(), &segment);
            if let Some(line) = lines.read()?.filter(|line| chain.continues_with(line))
                && Line::parse(line)?.sole_key
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Decides which segments can be adopted, without writing anything. `given` are the earlier
    /// keys that the user named, and `found` are the keys found in the state folder.
    pub async fn plan_adoption(&self, given: &[State], found: &[State]) -> Result<AdoptionPlan> {
        let (given, found) = (self.verify_under(given).await?, self.verify_under(found).await?);
        // An unreadable index is ignored here, because `verify` reports it.
        let indexed = if self.database.exists() { self.indexed().await.ok() } else { None };
        let checkpoints = indexed.unwrap_or_default();
        let mut plan = AdoptionPlan::default();
        for (at, current) in self.verify_all().await?.iter().enumerate() {
            plan.adopted.extend(current.adopted.keys());
            let [given, found] =
                [&given, &found].map(|keys| keys.iter().map(|it| &it[at]).collect::<Vec<_>>());
            for (&segment, fault) in &current.faults {
                let (Fault::OtherKey(checksum) | Fault::Forged(checksum)) = fault else {
                    continue;
                };
                ensure!(
                    !self.folder.is_alive(segment.writer)?,
                    "a gateway is still writing {segment} under another key; stop it first"
                );
                // A replica has indexed nothing of a segment that it could not ship.
                let closed = checkpoints.get(&segment).filter(|it| it.is_closed && it.bytes > 0);
                let result = classify(&segment, &given, current, &found).and_then(|is_checked| {
                    let is_as_indexed = closed.is_none_or(|it| it.bytes == checksum.bytes);
                    if is_as_indexed { Ok(is_checked) } else { Err(Fault::NotAsIndexed) }
                });
                plan.add((segment, checksum.clone()), result);
            }
        }
        Ok(plan)
    }

    /// Writes and syncs the adoption records, even if the audit log is turned off.
    pub async fn adopt(&self, plan: &AdoptionPlan) -> Result<()> {
        let id = WriterId::new(Timestamp::now(), getrandom::u64().map_err(std::io::Error::other)?);
        let mut writer = Writer::new(self.folder.clone(), id);
        let mut adopted = plan.adopted.clone();
        for (segments, checked) in [(&plan.checked, true), (&plan.unchecked, false)] {
            for (segment, checksum) in segments {
                writer.append(&Record::adoption(segment, checksum, checked));
                adopted.insert(*segment);
            }
        }
        writer.flush()?;
        writer.take_unsynced().sync()?;
        drop(writer);
        if self.is_shared {
            self.clone().with_adopted(adopted).catch_up(|_, _| {}).await?;
        }
        Ok(())
    }

    /// Verifies the folder and then, on a replica, the shared copy.
    async fn verify_all(&self) -> Result<Vec<VerifyReport>> {
        let own = self.verify(|_, _| {}).await?;
        Ok([own].into_iter().chain(self.verify_copy(|_, _| {}).await?).collect())
    }

    async fn verify_under(&self, keys: &[State]) -> Result<Vec<Vec<VerifyReport>>> {
        let mut reports = Vec::new();
        for state in keys {
            reports.push(Self { folder: Folder::of(state), ..self.clone() }.verify_all().await?);
        }
        Ok(reports)
    }
}

/// Returns whether a segment could be checked under its own key, or the fault that forbids its
/// adoption.
///
/// The segment is accepted if it is intact under a `given` key. Otherwise the first key that
/// recognizes it decides. The keys that were only `found` in the folder are tried last.
fn classify(
    segment: &Segment,
    given: &[&VerifyReport],
    current: &VerifyReport,
    found: &[&VerifyReport],
) -> Result<bool, Fault> {
    let intact = given.iter().filter(|report| !report.faults.contains_key(segment));
    for report in intact.chain(given).chain([&current]).chain(found) {
        match report.faults.get(segment) {
            None => return Ok(report.adopted.get(segment).copied().unwrap_or(true)),
            Some(Fault::OtherKey(_)) => {}
            Some(fault) => return Err(fault.clone()),
        }
    }
    Ok(false)
}

impl AdoptionPlan {
    fn add(&mut self, entry: (Segment, Checksum), result: Result<bool, Fault>) {
        let list = match result {
            Ok(true) => &mut self.checked,
            Ok(false) => &mut self.unchecked,
            Err(fault) => {
                self.faulty.insert(entry.0, fault);
                return;
            }
        };
        // A replica sees a segment twice: in its folder and in the shared copy.
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
}
