//! The secrets that one instance's server may know, and so may repeat.
//!
//! Users with the same launch settings share lists and failures. So these are never all of the
//! owner's secrets, but only the ones that this server was given.

use std::{borrow::Cow, sync::Arc};

use crate::{
    config::{Backend, Launch, Template},
    environment,
    redact::{Credential, Masker, Place, SecretSet, Secrets},
};

pub struct ServerSecrets {
    pub all: Arc<Secrets>,
    /// The owner's secrets in its launch settings. They outlast a change in the vault.
    personal: Arc<SecretSet>,
    /// The values of `${NAME}` in its launch settings. Any of them may be a secret.
    variables: Arc<SecretSet>,
    pub tokens: Arc<Credential>,
    pub client_secret: Arc<Credential>,
}

impl ServerSecrets {
    pub fn new(
        all: &Arc<Secrets>,
        backend: &Backend,
        owner: &str,
        personal: SecretSet,
    ) -> Arc<Self> {
        let variables = backend.launch.iter().flat_map(given_values).flat_map(Template::variables);
        let values = variables.filter(|(name, _)| !environment::is_public(name)).map(|it| it.1);
        // A credential may show up without its scheme: `BearerAuth …`.
        let values = values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)]);
        Arc::new(Self {
            all: all.clone(),
            personal: Arc::new(personal),
            variables: Arc::new(SecretSet::shared(values)),
            tokens: all.credential(owner),
            client_secret: all.credential(owner),
        })
    }

    /// Masks what is known to be secret.
    pub fn known(&self) -> Masker {
        let mut masker = self.all.for_everyone();
        masker.add(self.personal.clone());
        self.tokens.add_to(&mut masker);
        self.client_secret.add_to(&mut masker);
        masker
    }

    /// Any variable may be a secret, so failures and the log show none.
    fn known_and_variables(&self) -> Masker {
        let mut masker = self.known();
        masker.add(self.variables.clone());
        masker
    }

    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.known_and_variables().mask(text, Place::Output)
    }

    /// How many bytes of a text [`Self::excerpt`] looks at.
    pub fn excerpt_reach(&self, longest: usize) -> usize {
        longest * char::MAX_LEN_UTF8 + self.known_and_variables().lookahead()
    }

    /// The first `longest` characters of the server's text, masked and on one line.
    pub fn excerpt(&self, text: &[u8], longest: usize) -> String {
        let (masker, bytes) = (self.known_and_variables(), longest * char::MAX_LEN_UTF8);
        let text = String::from_utf8_lossy(&text[..text.len().min(bytes + masker.lookahead())]);
        one_line(&masker.mask_start(&text, bytes, Place::Output), longest)
    }
}

/// The first `longest` characters of a server's text, without control characters.
pub(super) fn one_line(text: &str, longest: usize) -> String {
    let plain = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(longest).collect()
}

/// What the server is told. A program's path and folder are left out, since errors must name them.
fn given_values(launch: &Launch<Template>) -> Vec<&Template> {
    match launch {
        Launch::Child(child) => child
            .args
            .iter()
            .chain(child.env.iter().map(|(_, value)| value))
            .chain(&child.proxy)
            .collect(),
        _ => launch.values(),
    }
}
