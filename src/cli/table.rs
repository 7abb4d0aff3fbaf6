//! Prints a table on stdout, in constant memory.

use std::io::{self, BufWriter, Write};

use unicode_width::UnicodeWidthStr;

/// How many rows are collected to measure the columns before they are printed.
const MAX_BUFFERED_ROWS: usize = 1000;

/// A table whose columns only get wider, so that rows printed later line up with earlier ones.
/// The caller escapes the cells, and calls [`Self::flush`] after the last row.
#[derive(Default)]
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
    header: Option<Vec<String>>,
    is_header_printed: bool,
    /// The indexes of the optional columns in which no row has had a value yet.
    hidden: Vec<usize>,
    /// The index of the column that is aligned to the right, if any.
    pub right_aligned: Option<usize>,
}

impl Table {
    /// Creates a table with one column for each minimum width.
    pub(crate) fn new(min_widths: &[usize]) -> Self {
        Self { widths: min_widths.into(), ..Self::default() }
    }

    /// Creates a table with a header. A column whose title is in `optional` is left out until a row
    /// has a value in it. The header is then printed again.
    pub(crate) fn with_header(titles: &[&str], optional: &[&str]) -> Self {
        let header = Some(titles.iter().map(|&title| title.into()).collect());
        let hidden = (0..titles.len()).filter(|&at| optional.contains(&titles[at])).collect();
        Self { header, hidden, ..Self::new(&vec![0; titles.len()]) }
    }

    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item: Into<String>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    /// Prints the rows so far if there are many. A table without end must call this after each row.
    pub(crate) fn flush_if_full(&mut self) -> io::Result<()> {
        if self.rows.len() < MAX_BUFFERED_ROWS { Ok(()) } else { self.flush() }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let hidden_before = self.hidden.len();
        self.hidden.retain(|&column| self.rows.iter().all(|row| row[column].is_empty()));
        if !self.is_header_printed || self.hidden.len() < hidden_before {
            self.rows.splice(..0, self.header.clone());
            self.is_header_printed = true;
        }
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = self.rows.iter().map(|row| row[column].width()).fold(*width, usize::max);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for row in self.rows.drain(..) {
            let shown = row.iter().enumerate().filter(|(column, _)| !self.hidden.contains(column));
            let cells = shown.map(|(column, cell)| {
                let padding = " ".repeat(self.widths[column] - cell.width());
                let is_right_aligned = self.right_aligned == Some(column);
                if is_right_aligned { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        out.flush()
    }
}
