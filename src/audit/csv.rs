//! Converts calls and events to CSV rows.

use serde::Serialize;

use crate::{escape::printable, wire::Json};

/// The CSV columns of a call.
pub(crate) const CALL_COLUMNS: &[&str] = &[
    "time",
    "id",
    "user",
    "client",
    "profile",
    "server",
    "method",
    "tool",
    "outcome",
    "duration_us",
    "bytes_in",
    "bytes_out",
    "trace_id",
    "arguments",
    "error",
    "result",
    "project",
];

/// Returns one cell for each member of `row` that `columns` names.
pub(crate) fn csv_cells(row: &impl Serialize, columns: &[&str]) -> Vec<String> {
    let members = Json::of(row).object().unwrap_or_default();
    columns.iter().map(|key| escape_cell(members.get(key))).collect()
}

/// Formats a value so that a spreadsheet does not interpret it as a formula.
fn escape_cell(value: Option<&Json>) -> String {
    let Some(value) = value.filter(|value| !value.is_null()) else { return String::new() };
    let cell = printable(&value.text().unwrap_or_else(|| value.as_str().into())).into_owned();
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell }
}
