//! Checks that the journal is what was written.
//!
//! The chain vouches for the lines of a segment. For the segments themselves, and their lengths,
//! there are two witnesses: the first line of the next segment, and the index.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, BufRead},
};

use anyhow::{Context, Result};
use jiff::civil::Date;

use super::{
    Index, Progress,
    chain::{Chain, Key, sequence_number},
    index::copy,
    line::Line,
    segment::{Folder, Lines, Segment},
};
use crate::store::Sql;

#[derive(Default)]
pub struct Verdict {
    pub segments: usize,
    pub records: u64,
    /// The segments that end in part of a line, as a crash may leave them.
    pub torn: Vec<Segment>,
    /// The first in each segment that has any, oldest first.
    pub faults: BTreeMap<Segment, Fault>,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    Changed { record: u64 },
    Removed { record: u64 },
    Moved { record: u64, to: u64 },
    Repeated { record: u64, at: u64 },
    Cut { after: u64, bytes: u64 },
    Missing,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed { record: 1 } => {
                write!(f, "record 1 was changed, or written under another name or key")
            }
            Self::Changed { record } => write!(f, "record {record} was changed"),
            Self::Removed { record } => write!(f, "record {record} was removed"),
            Self::Moved { record, to } => write!(f, "record {record} was moved to line {to}"),
            Self::Repeated { record, at } => write!(f, "record {record} is repeated on line {at}"),
            Self::Cut { after, bytes } => write!(f, "{bytes} bytes were cut after record {after}"),
            Self::Missing => write!(f, "the segment is missing"),
        }
    }
}

impl Index {
    /// Checks the journal in the state folder.
    pub async fn verify(&self, progress: impl Progress) -> Result<Verdict> {
        let (mut inspection, folder) = (self.inspection().await?, self.folder.clone());
        if self.is_shared {
            // The others are other machines', or are safe in the copy.
            inspection.vouched.retain(|(segment, _)| folder.path(segment).exists());
        }
        tokio::task::spawn_blocking(move || {
            inspection.read_all(&folder, progress)?;
            Ok(inspection.conclude())
        })
        .await?
    }

    /// Checks the copy of every replica's journal, if there is one.
    pub async fn verify_copy(&self, progress: impl Progress) -> Result<Option<Verdict>> {
        if !self.is_shared {
            return Ok(None);
        }
        let mut inspection = self.inspection().await?;
        let verify = move |sql: &Sql| {
            copy::read_all(sql, progress, |segment, lines| inspection.read(segment, lines))?;
            Ok(Some(inspection.conclude()))
        };
        self.database.read(verify).await
    }

    /// Asks the index before the segments are read, since they may still be growing.
    async fn inspection(&self) -> Result<Inspection> {
        let indexed = self.indexed().await?.into_iter();
        Ok(Inspection {
            key: self.key,
            verdict: Verdict::default(),
            vouched: indexed.map(|(segment, mark)| (segment, mark.bytes)).collect(),
            intact: BTreeMap::new(),
            expired_before: None,
        })
    }
}

struct Inspection {
    key: Key,
    verdict: Verdict,
    /// Segments that a witness has seen, and with how many bytes.
    vouched: Vec<(Segment, u64)>,
    /// The records and bytes of each segment whose chain holds.
    intact: BTreeMap<Segment, (u64, u64)>,
    expired_before: Option<Date>,
}

impl Inspection {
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
        self.verdict.segments += 1;
        let mut chain = Chain::new(self.key, &segment);
        let mut records = 0;
        while let Some(line) = lines.read()? {
            records += 1;
            if !chain.continues_with(line) {
                let fault = diagnose(records, sequence_number(line), lines)?;
                self.verdict.faults.insert(segment, fault);
                return Ok(());
            }
            if records == 1 || is_expiry(line) {
                let line = Line::parse(line)?;
                self.expired_before = self.expired_before.max(line.before);
                if let Some(after) = line.after {
                    self.vouched.push((after.parse()?, line.after_bytes));
                }
            }
        }
        self.verdict.records += records;
        self.verdict.torn.extend(lines.is_torn().then_some(segment));
        self.intact.insert(segment, (records, lines.offset));
        Ok(())
    }

    fn conclude(mut self) -> Verdict {
        for (segment, vouched) in self.vouched {
            let fault = match self.intact.get(&segment) {
                Some(&(after, bytes)) if bytes < vouched => {
                    Fault::Cut { after, bytes: vouched - bytes }
                }
                None if Some(segment.day) >= self.expired_before => Fault::Missing,
                _ => continue,
            };
            self.verdict.faults.entry(segment).or_insert(fault);
        }
        self.verdict
    }
}

/// Spares the other records from being parsed. The kind comes right after the version.
fn is_expiry(line: &[u8]) -> bool {
    let after_version = line.splitn(2, |&byte| byte == b',').nth(1);
    after_version.is_some_and(|rest| rest.starts_with(br#""kind":"expiry""#))
}

/// What became of `record`, given that the line in its place has the number `found`.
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
