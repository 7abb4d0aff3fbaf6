//! Rows as a table, JSON Lines or CSV, in flat memory. Recorded text stays text in each.

use std::{
    io::{self, BufWriter, Stdout, Write},
    marker::PhantomData,
};

use anyhow::Result;
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::audit::{csv_cells, printable};

/// How many rows a table sees before it settles on the widths of its columns.
const ROWS_MEASURED: usize = 1000;
const WIDEST_CELL: usize = 72;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

impl Format {
    pub fn is_table(self) -> bool {
        !self.json && !self.csv
    }
}

pub trait Row: Serialize {
    const TABLE_HEADER: &[&str];
    /// The members that it serializes.
    const CSV_HEADER: &[&str];

    fn table_cells(&self) -> Vec<String>;
}

pub fn or_blank(cell: Option<impl ToString>) -> String {
    cell.map(|cell| cell.to_string()).unwrap_or_default()
}

pub struct Printer<R> {
    sink: Sink,
    rows: PhantomData<fn(R)>,
}

enum Sink {
    Table(Table),
    Json(BufWriter<Stdout>),
    Csv(Box<csv::Writer<Stdout>>),
}

impl<R: Row> Printer<R> {
    pub fn new(format: Format) -> Result<Self> {
        let sink = if format.json {
            Sink::Json(BufWriter::new(io::stdout()))
        } else if format.csv {
            let mut csv = csv::Writer::from_writer(io::stdout());
            csv.write_record(R::CSV_HEADER)?;
            Sink::Csv(csv.into())
        } else {
            let header = R::TABLE_HEADER.iter().map(|name| name.to_string()).collect();
            Sink::Table(Table { rows: vec![header], widths: vec![0; R::TABLE_HEADER.len()] })
        };
        Ok(Self { sink, rows: PhantomData })
    }

    pub fn print(&mut self, row: &R) -> io::Result<()> {
        match &mut self.sink {
            Sink::Table(table) => table.add(row.table_cells()),
            Sink::Json(out) => writeln!(out, "{}", printable(&serde_json::to_string(row)?)),
            Sink::Csv(csv) => csv.write_record(csv_cells(row, R::CSV_HEADER)).map_err(cause),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.sink {
            Sink::Table(table) => table.flush(),
            Sink::Json(out) => out.flush(),
            Sink::Csv(csv) => csv.flush(),
        }
    }
}

/// Keeps a closed pipe recognizable as one.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Its columns only ever widen, so that rows printed later line up with earlier ones.
struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    fn add(&mut self, cells: Vec<String>) -> io::Result<()> {
        self.rows.push(cells.iter().map(|cell| shorten(&printable(cell))).collect());
        if self.rows.len() < ROWS_MEASURED { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = self.rows.iter().map(|row| row[column].width()).fold(*width, usize::max);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for row in self.rows.drain(..) {
            let pad = |(cell, width): (&String, &usize)| {
                format!("{cell}{}", " ".repeat(width - cell.width() + 2))
            };
            writeln!(
                out,
                "{}",
                row.iter().zip(&self.widths).map(pad).collect::<String>().trim_end()
            )?;
        }
        out.flush()
    }
}

fn shorten(cell: &str) -> String {
    let mut width = 0;
    let overflow = cell.char_indices().find(|&(_, c)| {
        width += c.width().unwrap_or(0);
        width > WIDEST_CELL
    });
    overflow.map_or_else(|| cell.to_owned(), |(at, _)| format!("{}…", &cell[..at]))
}
