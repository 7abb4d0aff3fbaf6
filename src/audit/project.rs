//! The text that stands for a project's folder in records, filters and tables.

use std::{borrow::Cow, path::Path};

use super::text::ELLIPSIS;

/// A longer path might not fit in an entry of a PostgreSQL index, beside a long URI.
const MAX_BYTES: usize = 512;

/// Returns a folder as it is recorded. What is not Unicode is replaced, and a long path is cut.
pub(super) fn project_name(folder: &Path) -> Cow<'_, str> {
    let name = folder.to_string_lossy();
    if name.len() <= MAX_BYTES {
        return name;
    }
    format!("{}{ELLIPSIS}", &name[..name.floor_char_boundary(MAX_BYTES)]).into()
}

/// Shortens a project to its last `max_chars` characters, since paths differ most at their ends.
pub(crate) fn shorten_project(name: &str, max_chars: usize) -> String {
    match name.char_indices().nth_back(max_chars) {
        Some((at, last_cut)) => format!("{ELLIPSIS}{}", &name[at + last_cut.len_utf8()..]),
        None => name.into(),
    }
}
