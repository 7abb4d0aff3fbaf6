//! Prefixes each server's URIs, so that they differ from those of all other servers.
//!
//! `memo:notes` becomes `server+memo:notes`, which is still a URI and leaves a template's `{…}`
//! whole. Hosts know apps by their scheme, so `ui://panel` becomes `ui://server/panel`. A client
//! may fetch an `https://` link itself, so those stay as they are.

use std::borrow::Cow;

use super::names::Namer;
use crate::config::Server;

const APP_SCHEME: &str = "ui://";

/// Converts between one server's own URIs and the URIs that clients see.
#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    /// The prefix. It is `None` for a server with an empty prefix, whose URIs pass unchanged.
    label: Option<String>,
}

impl Namespace {
    pub(super) fn new(server: &Server, labels: &mut Namer) -> Self {
        let label = (server.prefix.as_deref() != Some("")).then(|| {
            // A scheme has no capitals or underscores, and starts with a letter.
            let label =
                labels.assign(server.name(), server.name()).to_lowercase().replace('_', "-");
            let starts_with_letter = label.starts_with(|c: char| c.is_ascii_lowercase());
            if starts_with_letter { label } else { format!("x.{label}") }
        });
        Self { label }
    }

    pub(crate) fn is_prefixed(&self) -> bool {
        self.label.is_some()
    }

    /// Returns the URI that clients see for one of the server's own.
    pub(crate) fn expose<'u>(&self, uri: &'u str) -> Cow<'u, str> {
        if uri.starts_with("https://") { uri.into() } else { self.qualify(uri) }
    }

    /// Like [`Self::expose`], but prefixes an `https://` link too.
    pub(super) fn qualify<'u>(&self, uri: &'u str) -> Cow<'u, str> {
        match (&self.label, uri.strip_prefix(APP_SCHEME)) {
            (None, _) => uri.into(),
            (Some(label), Some(rest)) => format!("{APP_SCHEME}{label}/{rest}").into(),
            (Some(label), None) => format!("{label}+{uri}").into(),
        }
    }

    /// Returns the server's own URI, if `exposed` has this namespace's prefix.
    pub(crate) fn original(&self, exposed: &str) -> Option<String> {
        let label = self.label.as_deref()?;
        match exposed.strip_prefix(APP_SCHEME) {
            Some(rest) => {
                Some(format!("{APP_SCHEME}{}", rest.strip_prefix(label)?.strip_prefix('/')?))
            }
            None => Some(exposed.strip_prefix(label)?.strip_prefix('+')?.to_owned()),
        }
    }
}

pub(super) fn is_app(uri: &str) -> bool {
    uri.starts_with(APP_SCHEME)
}
