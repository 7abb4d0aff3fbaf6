//! Adds one server's resources, templates and app pages to a view.

use super::Merger;
use crate::{
    catalog::{
        Mount,
        uris::is_app,
        validated::{Entry, ValidatedListing, key_of},
        view::TemplateMatcher,
    },
    wire::{ListKind, Object, meta::META},
};

impl Merger<'_> {
    pub(super) fn add_resources(&mut self, mount: &mut Mount, validated: &ValidatedListing) {
        let kinds = [ListKind::Resources, ListKind::Templates];
        for (kind, merged) in kinds.into_iter().zip(&mut self.uris) {
            for Entry { key, definition, .. } in validated.entries(kind) {
                if !mount.shows_resources && !mount.app_uris.contains(key) {
                    continue;
                }
                let choices = [mount.namespace.expose(key), mount.namespace.qualify(key)];
                let Some(exposed) = choices.into_iter().find(|uri| !merged.contains_key(&**uri))
                else {
                    let why = "an earlier server has that URI, and this one has no prefix";
                    mount.warnings.push(format!("{key:?} is withheld: {why}"));
                    continue;
                };
                let definition = definition.clone().with(key_of(kind), &*exposed);
                merged.insert(exposed.to_string(), definition);
                mount.listed_uris.insert(key.clone());
                if kind == ListKind::Templates {
                    mount.templates.push(template_matcher(key));
                }
            }
        }
    }
}

/// Replaces the URI of a tool's app page with the exposed URI, and makes the page readable.
pub(super) fn expose_app(tool: &mut Object, mount: &mut Mount) {
    let mut expose = |object: &mut Object, key: &str| {
        if let Some(uri) = object.text(key).filter(|uri| is_app(uri)).map(String::from) {
            object.set(key, &*mount.namespace.expose(&uri));
            mount.app_uris.insert(uri);
        }
    };
    tool.edit(META, |meta| {
        meta.edit("ui", |ui| expose(ui, "resourceUri"));
        expose(meta, "ui/resourceUri");
    });
}

fn template_matcher(template: &str) -> TemplateMatcher {
    let literals: Vec<_> = template.split(['{', '}']).step_by(2).collect();
    TemplateMatcher::new(&literals.join("\0"))
}
