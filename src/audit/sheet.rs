//! Records as the rows of a spreadsheet.

use serde::Serialize;

use super::printable;
use crate::wire::Json;

pub const CALL_COLUMNS: &[&str] = &[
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
];

/// The members of `row` that `columns` name.
pub fn csv_cells(row: &impl Serialize, columns: &[&str]) -> Vec<String> {
    let members = Json::of(row).object().unwrap_or_default();
    columns.iter().map(|key| inert(members.get(key))).collect()
}

/// A cell that no spreadsheet takes for a formula.
fn inert(value: Option<&Json>) -> String {
    let Some(value) = value.filter(|value| !value.is_null()) else { return String::new() };
    let cell = printable(&value.text().unwrap_or_else(|| value.as_str().into())).into_owned();
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell }
}
