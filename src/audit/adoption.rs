//! Segments that were written under another key.
//!
//! They are never rewritten. A record under today's key adopts each by its hash, and `verify` goes
//! by that alone. So an earlier key, which may have leaked, can forge nothing afterwards.
//!
//! Whoever can write to the folder can add a key file and segments under it. So once a segment says
//! that its key is the folder's only one, nothing more is adopted on the word of the folder.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Fault, Index, Segment, Verdict,
    chain::{Chain, Key},
    line::Line,
    record::Record,
    segment::WriterId,
    writer::Writer,
};
use crate::store::{KeyCount, State};

/// Identifies the whole lines of a segment.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Contents {
    pub(super) bytes: u64,
    pub(super) hash: String,
}

/// An `adoption` record.
#[derive(Deserialize)]
pub struct Adoption {
    pub time: Timestamp,
    pub segment: String,
    #[serde(flatten)]
    pub contents: Contents,
    /// False if the segment's own key was lost, so that it was taken as it stood.
    pub checked: bool,
}

/// What can be done about each segment that is under another key.
#[derive(Default)]
pub struct AdoptionPlan {
    /// Intact under one of the earlier keys.
    pub checked: Vec<(Segment, Contents)>,
    /// Under none of them.
    pub unchecked: Vec<(Segment, Contents)>,
    /// Changed or forged. These are never adopted.
    pub faulty: BTreeMap<Segment, Fault>,
    /// Adopted by an earlier repair, which may have stopped before it had shipped them.
    adopted: BTreeSet<Segment>,
}

impl Index {
    /// Counts the segments in the folder that have a line. It reads only the start of each.
    pub fn count_under_this_key(&self) -> Result<KeyCount> {
        let mut count = KeyCount::default();
        for segment in self.folder.segments()? {
            let Some(mut lines) = self.folder.read(&segment, 0)? else { continue };
            let mut chain = Chain::new(self.key, &segment);
            let mut next = || anyhow::Ok(lines.read()?.map(|line| chain.check_and_advance(line)));
            // The second line speaks for a segment whose first was changed.
            next()?.max(next()?).inspect(|&is_ours| count.add(is_ours));
        }
        Ok(count)
    }

    /// Whether a segment under this key says that the folder accepted no other when it was begun.
    pub fn has_had_sole_key(&self) -> Result<bool> {
        for segment in self.folder.segments()? {
            let Some(mut lines) = self.folder.read(&segment, 0)? else { continue };
            let is_ours = |line: &&[u8]| Chain::new(self.key, &segment).continues_with(line);
            if let Some(line) = lines.read()?.filter(is_ours)
                && Line::parse(line)?.sole_key
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes nothing. `given` are the earlier keys that the user has named, and `found` those that
    /// the folder names.
    pub async fn plan_adoption(&self, given: &[State], found: &[State]) -> Result<AdoptionPlan> {
        let (given, found) = (self.verify_under(given).await?, self.verify_under(found).await?);
        // `verify` reports an index that cannot be read.
        let marks = match self.database.exists() {
            true => self.indexed().await.unwrap_or_default(),
            false => BTreeMap::new(),
        };
        let mut plan = AdoptionPlan::default();
        for (place, present) in self.verify_all().await?.iter().enumerate() {
            plan.adopted.extend(present.adopted.keys());
            let [given, found] =
                [&given, &found].map(|keys| keys.iter().map(|it| &it[place]).collect::<Vec<_>>());
            for (&segment, fault) in &present.faults {
                let (Fault::OtherKey(contents) | Fault::Forged(contents)) = fault else { continue };
                ensure!(
                    !self.folder.is_alive(segment.writer)?,
                    "a gateway is still writing {segment} under another key; stop it first"
                );
                // A replica has indexed nothing of a segment that it could not ship.
                let final_mark = marks.get(&segment).filter(|it| it.is_closed && it.bytes > 0);
                let finding = judge(&segment, &given, present, &found).and_then(|is_checked| {
                    let is_as_indexed = final_mark.is_none_or(|it| it.bytes == contents.bytes);
                    if is_as_indexed { Ok(is_checked) } else { Err(Fault::NotAsIndexed) }
                });
                plan.add((segment, contents.clone()), finding);
            }
        }
        Ok(plan)
    }

    /// Puts the adoptions on the disk, whether or not the audit log is turned on.
    pub async fn adopt(&self, plan: &AdoptionPlan) -> Result<()> {
        let id = WriterId::new(Timestamp::now(), getrandom::u64().map_err(std::io::Error::other)?);
        let mut writer = Writer::new(self.folder.clone(), self.key, id);
        let mut adopted = plan.adopted.clone();
        for (segments, checked) in [(&plan.checked, true), (&plan.unchecked, false)] {
            for (segment, contents) in segments {
                writer.append(&Record::adoption(segment, contents, checked));
                adopted.insert(*segment);
            }
        }
        writer.flush()?;
        writer.take_unsynced().sync()?;
        drop(writer);
        if self.is_shared {
            self.clone().shipping(adopted).catch_up(|_, _| {}).await?;
        }
        Ok(())
    }

    /// The verdict on the folder, and then that on the replicas' copy if there is one.
    async fn verify_all(&self) -> Result<Vec<Verdict>> {
        let own = self.verify(|_, _| {}).await?;
        Ok([own].into_iter().chain(self.verify_copy(|_, _| {}).await?).collect())
    }

    async fn verify_under(&self, keys: &[State]) -> Result<Vec<Vec<Verdict>>> {
        let mut verdicts = Vec::new();
        for state in keys {
            verdicts.push(Self { key: Key::of(state), ..self.clone() }.verify_all().await?);
        }
        Ok(verdicts)
    }
}

/// Whether a segment was checked under its own key, or else why it must not be adopted.
///
/// It is accepted if it is intact under a `given` key. Otherwise the first key that knows anything
/// of it decides, and the keys that were only `found` in the folder come last.
fn judge(
    segment: &Segment,
    given: &[&Verdict],
    present: &Verdict,
    found: &[&Verdict],
) -> Result<bool, Fault> {
    let intact = given.iter().filter(|verdict| !verdict.faults.contains_key(segment));
    for verdict in intact.chain(given).chain([&present]).chain(found) {
        match verdict.faults.get(segment) {
            None => return Ok(verdict.adopted.get(segment).copied().unwrap_or(true)),
            Some(Fault::OtherKey(_)) => {}
            Some(fault) => return Err(fault.clone()),
        }
    }
    Ok(false)
}

impl AdoptionPlan {
    fn add(&mut self, entry: (Segment, Contents), finding: Result<bool, Fault>) {
        let list = match finding {
            Ok(true) => &mut self.checked,
            Ok(false) => &mut self.unchecked,
            Err(fault) => {
                self.faulty.insert(entry.0, fault);
                return;
            }
        };
        // A replica meets a segment twice, in its folder and in the copy.
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
}
