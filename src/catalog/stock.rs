//! A server's listing, vetted so that no entry in it can cost a client the whole list.

use std::{collections::HashSet, sync::Arc};

use super::schema;
use crate::{
    upstream::Listing,
    wire::{Json, ListKind, Object, headers::Param},
};

pub struct Stock {
    pub listing: Arc<Listing>,
    pub(super) lists: [Vec<Entry>; 4],
    /// What was withheld, and why.
    pub(super) notes: Vec<String>,
}

pub(super) struct Entry {
    /// Its name, URI or template.
    pub key: String,
    pub definition: Object,
    pub header_params: Result<Arc<[Param]>, String>,
}

impl Stock {
    pub(super) fn vet(listing: Arc<Listing>) -> Self {
        let mut notes = listing.notes.clone();
        let lists = ListKind::ALL.map(|kind| {
            let mut seen = HashSet::new();
            let vetted =
                listing.items(kind).iter().map(|item| match Entry::vet(kind, item, &listing) {
                    Ok(entry) if !seen.insert(entry.key.clone()) => {
                        Err(format!("{:?} is listed twice; the first counts", entry.key))
                    }
                    vetted => vetted,
                });
            vetted.filter_map(|entry| entry.map_err(|note| notes.push(note)).ok()).collect()
        });
        Self { listing, lists, notes }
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
    fn vet(kind: ListKind, item: &Json, listing: &Listing) -> Result<Self, String> {
        let mut definition = item.object().unwrap_or_default();
        let key = definition.text(key_of(kind)).map(String::from);
        let key = key.ok_or_else(|| {
            format!("one of its {} has no `{}`, and is withheld", kind.key(), key_of(kind))
        })?;
        definition.set_default("name", &*key);
        drop_mistyped(&mut definition);

        let mut header_params = Ok(Arc::default());
        if kind == ListKind::Tools {
            let withheld = |why: &str| format!("tool {key:?} is withheld: {why}");
            let needs_task =
                definition.object("execution").is_some_and(|how| how.is("taskSupport", "required"));
            if needs_task && !listing.revision.is_modern() {
                return Err(withheld("it runs only as a task of 2025-11-25, which is not relayed"));
            }
            schema::mend(&mut definition).map_err(withheld)?;
            header_params = schema::header_params(&definition);
        }
        Ok(Self { key, definition, header_params })
    }
}

/// Strict clients reject `null`, or any other wrong type, where they expect an optional member.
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
        drop_unless(
            annotations,
            &["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"],
            b"tf",
        );
    });
}
