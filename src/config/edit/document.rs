//! Helpers that edit the tables and lists of a TOML document and keep unrelated comments.

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, RawString, Table, TableLike};

/// Returns the top-level table with this name, and adds it first if it is missing.
pub(crate) fn section<'f>(file: &'f mut DocumentMut, name: &str) -> Result<&'f mut dyn TableLike> {
    let section = file.entry(name).or_insert_with(|| {
        let mut table = Table::new();
        table.set_implicit(true);
        table.into()
    });
    section.as_table_like_mut().with_context(|| format!("`{name}` in the config is not a table"))
}

/// Removes the table `[section.name]`, or returns `None` if there is none. The comment directly
/// above the table is removed too. Comments that a blank line separates from it are kept.
pub(crate) fn remove_table(file: &mut DocumentMut, section: &str, name: &str) -> Option<()> {
    let removed = file.get_mut(section)?.as_table_like_mut()?.remove(name)?;
    let Some(removed) = removed.as_table() else { return Some(()) };
    let above = raw_text(removed.decor().prefix()).replace('\r', "");
    if let Some((kept, _)) = above.rsplit_once("\n\n").filter(|(kept, _)| kept.contains('#')) {
        if let Some(next) = header_after(file, removed.position()) {
            let prefix = format!("{kept}\n\n{}", raw_text(next.decor().prefix()).trim_start());
            next.decor_mut().set_prefix(prefix);
        } else {
            file.set_trailing(format!("{kept}\n{}", raw_text(Some(file.trailing()))));
        }
    }
    Some(())
}

/// Removes `item` from the list at `key`. The list is removed too if it is then empty and has no
/// comments.
pub(crate) fn remove_item(table: &mut dyn TableLike, key: &str, item: &str) {
    let above = table.key(key).map_or("", |key| raw_text(key.leaf_decor().prefix()));
    let has_comment = above.contains('#');
    let Some(list) = table.get_mut(key).and_then(Item::as_array_mut) else { return };
    for at in (0..list.len()).rev() {
        if list.get(at).and_then(|it| it.as_str()) != Some(item) {
            continue;
        }
        // An item's decor includes the comment at the end of the previous line, so it must be kept.
        let removed = list.remove(at);
        let around = [removed.decor().prefix(), removed.decor().suffix()].map(raw_text).concat();
        if !around.contains('#') {
            continue;
        }
        let before = |rest: Option<&RawString>| format!("{around}{}", raw_text(rest).trim_start());
        if let Some(next) = list.get_mut(at) {
            let prefix = before(next.decor().prefix());
            next.decor_mut().set_prefix(prefix);
        } else {
            list.set_trailing(before(Some(list.trailing())).trim_end_matches([' ', '\t']));
        }
    }
    if list.is_empty() && !has_comment && !list.to_string().contains('#') {
        table.remove(key);
    }
}

/// Finds the table whose header is the first after `position` in the text.
fn header_after(table: &mut Table, position: Option<isize>) -> Option<&mut Table> {
    if table.position() > position {
        return Some(table);
    }
    let below = table.iter_mut().flat_map(|(_, item)| match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
        _ => Vec::new(),
    });
    below.filter_map(|table| header_after(table, position)).min_by_key(|table| table.position())
}

pub(super) fn raw_text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}
