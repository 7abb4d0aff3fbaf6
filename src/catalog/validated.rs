//! Validates a server's listing, so that no invalid entry can make a client reject the whole list.

use std::{collections::HashSet, sync::Arc};

use super::schema;
use crate::{
    upstream::Listing,
    wire::{Json, ListKind, Object, headers::Param},
};

/// A listing whose invalid entries have been repaired or withheld.
pub(crate) struct ValidatedListing {
    pub listing: Arc<Listing>,
    pub(super) lists: [Vec<Entry>; 4],
    /// Warnings about what was withheld, and why.
    pub(super) warnings: Vec<String>,
}

/// One valid tool, prompt, resource or template.
pub(super) struct Entry {
    /// The entry's name, URI or URI template.
    pub key: String,
    pub definition: Object,
    pub header_params: anyhow::Result<Arc<[Param]>>,
}

#[derive(Debug, thiserror::Error)]
enum InvalidEntry {
    #[error("one of its {} has no `{}`, and is withheld", .0.key(), key_of(*.0))]
    NoKey(ListKind),
    #[error("{0:?} is listed twice; the first counts")]
    Duplicate(String),
    #[error("tool {name:?} is withheld: {why}")]
    Tool { name: String, why: &'static str },
}

impl ValidatedListing {
    pub(super) fn new(listing: Arc<Listing>) -> Self {
        let mut warnings = listing.notes.clone();
        let lists = ListKind::ALL.map(|kind| {
            let mut seen = HashSet::new();
            let entries = listing.items(kind).iter().map(|item| {
                let entry = Entry::validate(kind, item, &listing)?;
                let is_first = seen.insert(entry.key.clone());
                if is_first { Ok(entry) } else { Err(InvalidEntry::Duplicate(entry.key)) }
            });
            let mut warn = |why: InvalidEntry| warnings.push(why.to_string());
            entries.filter_map(|entry| entry.map_err(&mut warn).ok()).collect()
        });
        Self { listing, lists, warnings }
    }

    pub(super) fn entries(&self, kind: ListKind) -> &[Entry] {
        &self.lists[kind as usize]
    }
}

/// The member that identifies an item of this kind.
pub(super) fn key_of(kind: ListKind) -> &'static str {
    match kind {
        ListKind::Tools | ListKind::Prompts => "name",
        ListKind::Resources => "uri",
        ListKind::Templates => "uriTemplate",
    }
}

impl Entry {
    fn validate(kind: ListKind, item: &Json, listing: &Listing) -> Result<Self, InvalidEntry> {
        let mut definition = item.object().unwrap_or_default();
        let key = definition.text(key_of(kind)).map(String::from);
        let key = key.ok_or(InvalidEntry::NoKey(kind))?;
        definition.set_default("name", &*key);
        drop_mistyped(&mut definition);

        let mut header_params = Ok(Arc::default());
        if kind == ListKind::Tools {
            let withheld = |why| InvalidEntry::Tool { name: key.clone(), why };
            let needs_task =
                definition.object("execution").is_some_and(|how| how.is("taskSupport", "required"));
            if needs_task && !listing.revision.is_modern() {
                return Err(withheld("it runs only as a task of 2025-11-25, which is not relayed"));
            }
            schema::repair(&mut definition).map_err(withheld)?;
            header_params = schema::header_params(&definition);
        }
        Ok(Self { key, definition, header_params })
    }
}

/// Removes optional members of the wrong type, including `null`, because strict clients reject
/// them.
fn drop_mistyped(definition: &mut Object) {
    let drop_unless = |object: &mut Object, keys: &[&str], first_bytes: &[u8]| {
        for key in keys {
            if object.get(key).is_some_and(|value| !first_bytes.contains(&value.as_bytes()[0])) {
                object.remove(key);
            }
        }
    };
    drop_unless(definition, &["title", "description", "mimeType"], b"\"");
    drop_unless(definition, &["annotations", "execution", "outputSchema", "_meta"], b"{");
    drop_unless(definition, &["icons", "arguments"], b"[");
    definition.edit("annotations", |annotations| {
        drop_unless(annotations, &["title"], b"\"");
        let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
        drop_unless(annotations, &hints, b"tf");
    });
}
