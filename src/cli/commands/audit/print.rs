//! Prints rows as a table, JSON Lines or CSV, in constant memory. Recorded text is always escaped.

use std::io::{self, BufWriter, Stdout, Write};

use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthChar;

use crate::{audit::csv_cells, cli::table::Table, escape::printable};

const MAX_CELL_WIDTH: usize = 72;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

impl Format {
    pub(crate) fn is_table(self) -> bool {
        !self.json && !self.csv
    }
}

/// A row that can be printed in each format.
pub(crate) trait Row: Serialize {
    const TABLE_HEADER: &[&str];
    /// The columns of the table that are shown only if some row has a value in them.
    const OPTIONAL_COLUMNS: &[&str] = &[];
    /// The names of the serialized fields that become the CSV columns.
    const CSV_HEADER: &[&str];

    fn table_cells(&self) -> Vec<String>;
}

pub(crate) fn or_blank(cell: Option<impl ToString>) -> String {
    cell.map(|cell| cell.to_string()).unwrap_or_default()
}

pub(crate) enum Printer {
    Table(Table),
    Json(BufWriter<Stdout>),
    Csv(Box<csv::Writer<Stdout>>),
}

impl Printer {
    /// Creates a printer for rows of type `R`, and adds their header if the format has one.
    pub(crate) fn new<R: Row>(format: Format) -> Result<Self> {
        Ok(if format.json {
            Self::Json(BufWriter::new(io::stdout()))
        } else if format.csv {
            let mut csv = csv::Writer::from_writer(io::stdout());
            csv.write_record(R::CSV_HEADER)?;
            Self::Csv(csv.into())
        } else {
            Self::Table(Table::with_header(R::TABLE_HEADER, R::OPTIONAL_COLUMNS))
        })
    }

    pub(crate) fn print<R: Row>(&mut self, row: &R) -> io::Result<()> {
        match self {
            Self::Table(table) => {
                table.add(row.table_cells().iter().map(|it| table_cell(it)));
                table.flush_if_full()
            }
            Self::Json(out) => writeln!(out, "{}", printable(&serde_json::to_string(row)?)),
            Self::Csv(csv) => csv.write_record(csv_cells(row, R::CSV_HEADER)).map_err(io_error),
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Table(table) => table.flush(),
            Self::Json(out) => out.flush(),
            Self::Csv(csv) => csv.flush(),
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

/// Escapes a text, and cuts it at [`MAX_CELL_WIDTH`].
fn table_cell(text: &str) -> String {
    let (cell, mut width) = (printable(text), 0);
    let overflow = cell.char_indices().find(|&(_, c)| {
        width += c.width().unwrap_or(0);
        width > MAX_CELL_WIDTH
    });
    overflow.map_or_else(|| cell.to_string(), |(at, _)| format!("{}…", &cell[..at]))
}
