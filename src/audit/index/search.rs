//! Speeds up a text search by finding the periods in which the text may occur.
//!
//! Records are grouped into blocks as they are indexed. A block stores the period in which its
//! calls began, and a Bloom filter of the n-grams (short byte sequences) in their text. This costs
//! far less than a full-text index, works for any language, and needs no database extension.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use jiff::Timestamp;

use super::Filter;
use crate::{
    audit::segment::Line,
    store::{Row, Sql, insert_statement},
};

/// The size of a Bloom filter. Two fit in an SQLite page, and PostgreSQL stores one inline in its
/// row.
const FILTER_BYTES: usize = 1920;
const FILTER_BITS: u64 = 8 * FILTER_BYTES as u64;

/// With more bits set, the false positive rate for one n-gram would exceed 1 in 25.
const MAX_BITS_SET: u32 = FILTER_BITS as u32 / 5;
const MAX_RECORDS: i64 = 512;

/// The maximum number of periods in one search. Each period needs its own query.
const MAX_PERIODS: usize = 1024;

const COLUMNS: &[&str] = &["number", "since", "until", "records", "bloom"];

/// A table of blocks for n-grams of the given lengths. A search reads only one table, so the short
/// n-grams do not slow down searches for longer texts.
pub(crate) struct BloomTable {
    name: &'static str,
    lengths: RangeInclusive<usize>,
}

pub(crate) static TABLES: [BloomTable; 2] = [
    BloomTable { name: "audit_long_runs", lengths: 4..=4 },
    BloomTable { name: "audit_short_runs", lengths: 1..=3 },
];

struct Block {
    number: i64,
    period: Range<i64>,
    records: i64,
    filter: Vec<u8>,
    bits_set: u32,
}

/// Removes the blocks whose calls all began within `period`.
pub(crate) fn delete_blocks(sql: &Sql, period: Range<i64>) -> Result<()> {
    TABLES.iter().try_for_each(|BloomTable { name, .. }| {
        let delete = format!("DELETE FROM {name} WHERE since >= $1 AND until <= $2");
        sql.execute(&delete, &[period.start.into(), period.end.into()]).map(drop)
    })
}

impl BloomTable {
    /// Adds the lines to the last block, and creates new blocks when that is full.
    pub(crate) fn add<'l>(&self, sql: &Sql, lines: impl Iterator<Item = &'l Line>) -> Result<()> {
        let (name, columns) = (self.name, COLUMNS.join(", "));
        let last = format!("SELECT {columns} FROM {name} ORDER BY number DESC LIMIT 1");
        let mut blocks = sql.collect(&last, &[], Block::read)?;
        for line in lines.filter(|line| line.texts().any(|text| !text.is_empty())) {
            let began = line.id.micros;
            if blocks.last().is_none_or(Block::is_full) {
                let number = blocks.last().map_or(0, |block| block.number + 1);
                let (period, filter) = (began..began, vec![0; FILTER_BYTES]);
                blocks.push(Block { number, period, records: 0, filter, bits_set: 0 });
            }
            let block = blocks.last_mut().expect("a block was just added if there was none");
            block.period = block.period.start.min(began)..block.period.end.max(began + 1);
            block.records += 1;
            line.texts().flat_map(|text| self.bits_of(text)).for_each(|(byte, mask)| {
                block.bits_set += u32::from(block.filter[byte] & mask == 0);
                block.filter[byte] |= mask;
            });
        }
        let rows = blocks.into_iter().map(|Block { number, period, records, filter, .. }| {
            [number.into(), period.start.into(), period.end.into(), records.into(), filter.into()]
        });
        let insert = insert_statement(name, COLUMNS);
        let update = "UPDATE SET since = $2, until = $3, records = $4, bloom = $5";
        sql.execute_each(&format!("{insert} ON CONFLICT (number) DO {update}"), rows).map(drop)
    }

    /// Returns the filter bits for `text`, two for each n-gram, as a byte index and a mask. The
    /// hash function is part of the stored format.
    fn bits_of(&self, text: &str) -> impl Iterator<Item = (usize, u8)> {
        let ngrams = self.lengths.clone().flat_map(move |length| {
            let shift_in = move |ngram: &mut u64, byte: u8| {
                *ngram = (*ngram << 8 | u64::from(byte.to_ascii_lowercase())) % (1 << (8 * length));
                Some(*ngram)
            };
            text.bytes().scan(0, shift_in).skip(length - 1)
        });
        ngrams.flat_map(|ngram| {
            let hash = ngram.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
            [hash >> 32, hash & 0xffff_ffff].map(|half| {
                let bit = (half * FILTER_BITS) >> 32;
                (bit as usize / 8, 1 << (bit % 8))
            })
        })
    }
}

impl Block {
    fn read(row: &Row) -> Result<Self> {
        let (number, records) = (row.integer("number")?, row.integer("records")?);
        let period = row.integer("since")?..row.integer("until")?;
        let mut filter = row.bytes("bloom")?.to_vec();
        filter.resize(FILTER_BYTES, u8::MAX);
        let bits_set = filter.iter().map(|byte| byte.count_ones()).sum();
        Ok(Self { number, period, records, filter, bits_set })
    }

    fn is_full(&self) -> bool {
        self.bits_set >= MAX_BITS_SET || self.records >= MAX_RECORDS
    }
}

impl Filter {
    /// Splits this filter into filters for the separate periods in which its text may occur, oldest
    /// first. Together they match the same calls as this one.
    pub(super) fn split_by_text(&self, sql: &Sql) -> Result<Vec<Self>> {
        let texts = self.search_texts();
        let shortest = texts.iter().map(String::len).min().unwrap_or(0);
        let table = TABLES.iter().find(|table| *table.lengths.start() <= shortest);
        let Some(table) = table.filter(|_| self.changed_after.is_none()) else {
            return Ok(vec![self.clone()]);
        };
        let wanted: Vec<Vec<_>> = texts.iter().map(|it| table.bits_of(it).collect()).collect();
        let (whole, mut periods) = (self.period(), Vec::new());
        let blocks = format!("SELECT since, until, bloom FROM {}", table.name);
        let select = format!("{blocks} WHERE until > $1 AND since < $2");
        sql.query(&select, &[whole.start.into(), whole.end.into()], |row| {
            let (since, until) = (row.integer("since")?, row.integer("until")?);
            let filter = row.bytes("bloom")?;
            let is_set =
                |&(byte, mask): &(usize, u8)| filter.get(byte).is_none_or(|it| it & mask != 0);
            if wanted.iter().any(|bits| bits.iter().all(is_set)) {
                periods.push(since.max(whole.start)..until.min(whole.end));
            }
            Ok(())
        })?;
        let within = |period: Range<i64>| {
            let [since, until] = [period.start, period.end].map(Timestamp::from_microsecond);
            Ok(Self { since: Some(since?), until: Some(until?), ..self.clone() })
        };
        merge_periods(periods).into_iter().map(within).collect()
    }
}

/// Merges periods that overlap, and then the closest ones until at most [`MAX_PERIODS`] remain.
fn merge_periods(mut periods: Vec<Range<i64>>) -> Vec<Range<i64>> {
    periods.sort_unstable_by_key(|period| period.start);
    merge_close(&mut periods, 0);
    if periods.len() > MAX_PERIODS {
        let gaps = periods.array_windows().map(|[earlier, later]| later.start - earlier.end);
        let mut gaps: Vec<_> = gaps.collect();
        let max_gap = *gaps.select_nth_unstable(periods.len() - MAX_PERIODS - 1).1;
        merge_close(&mut periods, max_gap);
    }
    periods
}

/// Merges sorted periods that are at most `gap` apart.
fn merge_close(periods: &mut Vec<Range<i64>>, gap: i64) {
    periods.dedup_by(|later, earlier| {
        let is_close = later.start - earlier.end <= gap;
        if is_close {
            earlier.end = earlier.end.max(later.end);
        }
        is_close
    });
}
