//! Checks that the journal has not been changed since it was written.
//!
//! The hash chain protects the lines within a segment. A missing or truncated segment is detected
//! in two ways: from the first line of the next segment, and from the index. A segment under
//! another key is accepted only if an `adoption` record under the current key has its hash.

mod adoption;
mod report;

use std::{
    collections::BTreeMap,
    io::{self, BufRead},
};

use anyhow::{Context, Result};

pub(crate) use self::{
    adoption::AdoptionPlan,
    report::{Fault, VerifyReport},
};
use super::{
    Index, Progress,
    index::copy,
    segment::{
        Adoption, Chain, Checksum, Expiry, Folder, Key, Line, Lines, Segment, sequence_number,
    },
};
use crate::store::Sql;

impl Index {
    /// Checks the journal in the state folder.
    pub async fn verify(&self, progress: impl Progress) -> Result<VerifyReport> {
        let (mut verifier, folder) = (self.verifier().await?, self.folder.clone());
        if self.is_shared {
            // The other segments belong to other machines, or are safe in the shared copy.
            verifier.indexed.retain(|(segment, _)| folder.path(segment).exists());
        }
        let verify = move || verifier.read_all(&folder, progress).map(|()| verifier.finish());
        tokio::task::spawn_blocking(verify).await?
    }

    /// Checks the shared copy of all replicas' journals. Returns `None` if there are no replicas.
    pub async fn verify_copy(&self, progress: impl Progress) -> Result<Option<VerifyReport>> {
        if !self.is_shared {
            return Ok(None);
        }
        let mut verifier = self.verifier().await?;
        let verify = move |sql: &Sql| {
            copy::read_all(sql, progress, |segment, lines| verifier.read(segment, lines))?;
            Ok(Some(verifier.finish()))
        };
        self.database.read(verify).await
    }

    /// Creates a verifier. The index is read before the segments, because they may still be
    /// growing.
    async fn verifier(&self) -> Result<Verifier> {
        let mut verifier = Verifier {
            key: self.folder.key(),
            report: VerifyReport::default(),
            indexed: Vec::new(),
            claims: Claims::default(),
            intact: BTreeMap::new(),
            foreign: Vec::new(),
        };
        if self.database.exists() {
            match self.indexed().await {
                Ok(all) => verifier.indexed.extend(all.iter().map(|(it, read)| (*it, read.bytes))),
                Err(error) if self.is_shared => return Err(error),
                Err(error) => verifier.report.index_error = Some(error),
            }
        }
        Ok(verifier)
    }
}

/// The state of one verification, which reads all segments and then compares them.
struct Verifier {
    key: Key,
    report: VerifyReport,
    /// The segments that the index knows, with their indexed sizes.
    indexed: Vec<(Segment, u64)>,
    /// The claims of the records under the current key.
    claims: Claims,
    /// The number of records and bytes of each segment whose hash chain is intact.
    intact: BTreeMap<Segment, (u64, u64)>,
    foreign: Vec<ForeignSegment>,
}

/// What records say about other segments.
#[derive(Default)]
struct Claims {
    /// The segments that must exist, with their minimum sizes.
    expected: Vec<(Segment, u64)>,
    expiries: Vec<Expiry>,
    /// Whether any segment was created while the state folder accepted no other key.
    sole_key: bool,
    adoptions: BTreeMap<Segment, Vec<Adoption>>,
}

/// A segment that was written under another key.
struct ForeignSegment {
    segment: Segment,
    records: u64,
    checksum: Checksum,
    /// These claims are trusted only if the segment was checked under its own key and adopted.
    claims: Claims,
}

impl Verifier {
    fn read_all(&mut self, folder: &Folder, progress: impl Progress) -> Result<()> {
        let segments = folder.segments()?;
        let total = segments.iter().map(|segment| folder.size(segment)).sum();
        let mut done = 0;
        for segment in segments {
            let Some(mut lines) = folder.read(&segment, 0)? else { continue };
            self.read(segment, &mut lines).with_context(|| format!("cannot read {segment}"))?;
            done += lines.offset;
            progress(done, total);
        }
        Ok(())
    }

    fn read(&mut self, segment: Segment, lines: &mut Lines<impl BufRead>) -> Result<()> {
        self.report.segments += 1;
        let mut chain = Chain::new(self.key, &segment);
        let mut records = 0;
        while let Some(line) = lines.read()? {
            records += 1;
            if chain.check_and_advance(line) {
                self.claims.read(records, line)?;
                continue;
            }
            let found = sequence_number(line);
            if (records, found) != (1, Some(1)) {
                self.report.faults.insert(segment, diagnose(records, found, lines)?);
            } else if let Some(foreign) =
                ForeignSegment::read(segment, line.to_vec(), chain, lines)?
            {
                self.foreign.push(foreign);
            } else {
                self.report.faults.insert(segment, Fault::Changed { record: 1 });
            }
            return Ok(());
        }
        self.report.records += records;
        self.report.torn.extend(lines.is_torn().then_some(segment));
        self.intact.insert(segment, (records, lines.offset));
        Ok(())
    }

    fn finish(mut self) -> VerifyReport {
        for foreign in std::mem::take(&mut self.foreign) {
            self.check_foreign(foreign);
        }
        let Claims { expected, expiries, .. } = self.claims;
        let claimed = expected.iter().map(|it| (it, false));
        let indexed = self.indexed.iter().map(|it| (it, true));
        for (&(segment, size), is_indexed) in claimed.chain(indexed) {
            // An expiry record without `last` may come from a wrong clock. Its writer removed every
            // deleted segment from the index, so it covers no segment that is still indexed.
            let covers = |it: &Expiry| it.covers(&segment) && (it.last.is_some() || !is_indexed);
            let fault = match self.intact.get(&segment) {
                Some(&(after, bytes)) if bytes < size => Fault::Cut { after, bytes: size - bytes },
                None if !expiries.iter().any(covers) => Fault::Missing,
                _ => continue,
            };
            self.report.faults.entry(segment).or_insert(fault);
        }
        self.report
    }

    /// Accepts a segment under another key if it matches an adoption record, or reports a
    /// fault.
    fn check_foreign(&mut self, foreign: ForeignSegment) {
        let ForeignSegment { segment, records, checksum, claims } = foreign;
        let Some(adoptions) = self.claims.adoptions.get(&segment) else {
            let fault = if self.claims.sole_key { Fault::Forged } else { Fault::OtherKey };
            self.report.faults.insert(segment, fault(checksum));
            return;
        };
        let matching = adoptions.iter().filter(|adoption| adoption.checksum == checksum);
        let Some(was_checked) = matching.map(|adoption| adoption.checked).max() else {
            self.report.faults.insert(segment, Fault::ChangedSinceAdoption);
            return;
        };
        let time = adoptions.iter().map(|adoption| adoption.time).max();
        self.report.last_adoption = self.report.last_adoption.max(time);
        if was_checked {
            self.claims.expected.extend(claims.expected);
            self.claims.expiries.extend(claims.expiries);
        }
        self.report.records += records;
        self.report.adopted.insert(segment, was_checked);
        self.intact.insert(segment, (records, checksum.bytes));
    }
}

impl Claims {
    /// Collects the claims of the line with this `number`. Lines that make no claims are not
    /// parsed.
    fn read(&mut self, number: u64, line: &[u8]) -> Result<()> {
        // The kind comes right after the version.
        let kind = line.splitn(2, |&byte| byte == b',').nth(1).unwrap_or_default();
        if number == 1 {
            let Line { after, after_bytes, sole_key, .. } = Line::parse(line)?;
            self.sole_key |= sole_key;
            self.expected.extend(after.map(|it| it.parse()).transpose()?.zip(Some(after_bytes)));
        } else if kind.starts_with(br#""kind":"expiry""#) {
            self.expiries.push(serde_json::from_slice(line)?);
        } else if kind.starts_with(br#""kind":"adoption""#) {
            let adoption: Adoption = serde_json::from_slice(line)?;
            self.adoptions.entry(adoption.segment.parse()?).or_default().push(adoption);
        }
        Ok(())
    }
}

impl ForeignSegment {
    /// Reads the rest of a segment whose `first` line failed the check. Returns `None` if a later
    /// line is under the current key, which means that the first line was changed.
    fn read(
        segment: Segment,
        first: Vec<u8>,
        mut chain: Chain,
        rest: &mut Lines<impl BufRead>,
    ) -> Result<Option<Self>> {
        let (mut hasher, mut claims, mut records) = (blake3::Hasher::new(), Claims::default(), 0);
        let mut add = |line: &[u8]| {
            hasher.update(line);
            records += 1;
            // Anyone may have written this line, so a parse error only means that it claims
            // nothing.
            let _ = claims.read(records, line);
        };
        add(&first);
        while let Some(line) = rest.read()? {
            if chain.check_and_advance(line) {
                return Ok(None);
            }
            add(line);
        }
        let checksum = Checksum { bytes: rest.offset, hash: hasher.finalize().to_string() };
        Ok(Some(Self { segment, records, checksum, claims }))
    }
}

/// Works out what happened to `record`, given that the line in its place has the sequence number
/// `found`.
fn diagnose(record: u64, found: Option<u64>, rest: &mut Lines<impl BufRead>) -> io::Result<Fault> {
    match found {
        Some(found) if found < record => Ok(Fault::Repeated { record: found, at: record }),
        Some(found) if found > record => {
            let mut to = record;
            while let Some(line) = rest.read()? {
                to += 1;
                if sequence_number(line) == Some(record) {
                    return Ok(Fault::Moved { record, to });
                }
            }
            Ok(Fault::Removed { record })
        }
        _ => Ok(Fault::Changed { record }),
    }
}
