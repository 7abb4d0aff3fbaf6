//! Segments that were written under another key.
//!
//! They are never rewritten. A record under today's key adopts each by its hash, and `verify` goes
//! by that alone. So an earlier key, which may have leaked, can forge nothing afterwards.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Fault, Index, Segment, Verdict,
    chain::{Chain, Key},
    record::Record,
    segment::WriterId,
    writer::Writer,
};
use crate::store::State;

/// Identifies the whole lines of a segment.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Contents {
    pub(super) bytes: u64,
    pub(super) hash: String,
}

/// An `adoption` record.
#[derive(Deserialize)]
pub struct Adoption {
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
    /// Under one of them, and not intact. These are never adopted.
    pub faulty: BTreeMap<Segment, Fault>,
    /// Adopted by an earlier repair, which may have stopped before it had shipped them.
    adopted: BTreeSet<Segment>,
}

impl Index {
    /// For each segment in the folder that has a line, whether it is under this key. It reads only
    /// the start of each.
    pub fn are_under_this_key(&self) -> Result<Vec<bool>> {
        let mut answers = Vec::new();
        for segment in self.folder.segments()? {
            let Some(mut lines) = self.folder.read(&segment, 0)? else { continue };
            let mut chain = Chain::new(self.key, &segment);
            let mut next = || anyhow::Ok(lines.read()?.map(|line| chain.is_under_its_key(line)));
            // The second line speaks for a segment whose first was changed.
            answers.extend(next()?.max(next()?));
        }
        Ok(answers)
    }

    /// Writes nothing. No segment is adopted on the word of a `replaced` key, which may have leaked.
    pub async fn plan_adoption(
        &self,
        earlier: &[State],
        replaced: &[State],
    ) -> Result<AdoptionPlan> {
        let mut under_earlier = Vec::new();
        for state in earlier.iter().chain(replaced) {
            under_earlier.push(Self { key: Key::of(state), ..self.clone() }.verify_all().await?);
        }
        let mut plan = AdoptionPlan::default();
        for (place, verdict) in self.verify_all().await?.into_iter().enumerate() {
            plan.adopted.extend(verdict.adopted.keys());
            for (segment, fault) in verdict.faults {
                let Fault::OtherKey(contents) = fault else { continue };
                ensure!(
                    !self.folder.is_alive(segment.writer)?,
                    "a gateway is still writing {segment} under another key; stop it first"
                );
                let verdicts = under_earlier.iter_mut().map(|verdicts| &mut verdicts[place]);
                plan.add(segment, contents, verdicts, earlier.len());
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
}

impl AdoptionPlan {
    /// Sorts a segment by what each earlier key's verdict says of it. The keys of the first
    /// `trusted` verdicts have not been replaced.
    fn add<'v>(
        &mut self,
        segment: Segment,
        contents: Contents,
        verdicts: impl Iterator<Item = &'v mut Verdict>,
        trusted: usize,
    ) {
        let (mut is_known, mut is_checked) = (false, false);
        for (number, verdict) in verdicts.enumerate() {
            match verdict.faults.remove(&segment) {
                None if number < trusted => {
                    is_known = true;
                    is_checked |= verdict.adopted.get(&segment) != Some(&false);
                }
                None if !is_known => return drop(self.faulty.insert(segment, Fault::ReplacedKey)),
                None => {}
                Some(Fault::OtherKey(_)) => {}
                Some(fault) => return drop(self.faulty.insert(segment, fault)),
            }
        }
        let list = if is_checked { &mut self.checked } else { &mut self.unchecked };
        // A replica meets a segment twice, in its folder and in the copy.
        let entry = (segment, contents);
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
}
