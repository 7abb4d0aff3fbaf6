//! A server's URIs among those of all the others.
//!
//! `memo:notes` becomes `server+memo:notes`, which is still a URI and leaves a template's `{…}`
//! whole. Hosts know apps by their scheme, so `ui://panel` becomes `ui://server/panel`. A client
//! may fetch an `https://` link itself, so those stay as they are.

use std::borrow::Cow;

use super::names::Namer;
use crate::config::Server;

const APP: &str = "ui://";

#[derive(Clone, Debug)]
pub struct Namespace {
    /// None for a server with an empty prefix, whose URIs pass unchanged.
    label: Option<String>,
}

impl Namespace {
    pub(super) fn claim(server: &Server, labels: &mut Namer) -> Self {
        let label = (server.prefix.as_deref() != Some("")).then(|| {
            // A scheme has no capitals or underscores, and starts with a letter.
            let label = labels.claim(server.name(), server.name()).to_lowercase().replace('_', "-");
            if label.starts_with(|c: char| c.is_ascii_lowercase()) {
                label
            } else {
                format!("x.{label}")
            }
        });
        Self { label }
    }

    pub fn is_prefixed(&self) -> bool {
        self.label.is_some()
    }

    pub fn expose<'u>(&self, uri: &'u str) -> Cow<'u, str> {
        if uri.starts_with("https://") { uri.into() } else { self.qualify(uri) }
    }

    /// Prefixes even a link that could have stayed as it is.
    pub(super) fn qualify<'u>(&self, uri: &'u str) -> Cow<'u, str> {
        match (&self.label, uri.strip_prefix(APP)) {
            (None, _) => uri.into(),
            (Some(label), Some(rest)) => format!("{APP}{label}/{rest}").into(),
            (Some(label), None) => format!("{label}+{uri}").into(),
        }
    }

    /// The server's own URI, if `exposed` carries this namespace's prefix.
    pub fn original(&self, exposed: &str) -> Option<String> {
        let label = self.label.as_deref()?;
        match exposed.strip_prefix(APP) {
            Some(rest) => Some(format!("{APP}{}", rest.strip_prefix(label)?.strip_prefix('/')?)),
            None => Some(exposed.strip_prefix(label)?.strip_prefix('+')?.to_owned()),
        }
    }
}

pub(super) fn is_app(uri: &str) -> bool {
    uri.starts_with(APP)
}
