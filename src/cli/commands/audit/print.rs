//! Prints rows as a table, JSON Lines or CSV, in constant memory. Recorded text is always escaped.

use std::{
    io::{self, BufWriter, Stdout, Write},
    marker::PhantomData,
};

use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthChar;

use crate::{audit::csv_cells, cli::table::Table, escape::printable};

const MAX_CELL_WIDTH: usize = 72;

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

/// A row that can be printed in each format.
pub trait Row: Serialize {
    const TABLE_HEADER: &[&str];
    /// The names of the serialized fields that become the CSV columns.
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
            let mut table = Table::new(&vec![0; R::TABLE_HEADER.len()]);
            table.add(R::TABLE_HEADER.iter().copied())?;
            Sink::Table(table)
        };
        Ok(Self { sink, rows: PhantomData })
    }

    pub fn print(&mut self, row: &R) -> io::Result<()> {
        match &mut self.sink {
            Sink::Table(table) => {
                table.add(row.table_cells().iter().map(|it| shorten(&printable(it))))
            }
            Sink::Json(out) => writeln!(out, "{}", printable(&serde_json::to_string(row)?)),
            Sink::Csv(csv) => csv.write_record(csv_cells(row, R::CSV_HEADER)).map_err(io_error),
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

/// Unwraps an I/O error, so that a closed pipe can still be recognized.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn shorten(cell: &str) -> String {
    let mut width = 0;
    let overflow = cell.char_indices().find(|&(_, c)| {
        width += c.width().unwrap_or(0);
        width > MAX_CELL_WIDTH
    });
    overflow.map_or_else(|| cell.to_owned(), |(at, _)| format!("{}…", &cell[..at]))
}
