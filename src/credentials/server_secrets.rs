//! The secrets that one instance's server may know, and so may repeat in its output.
//!
//! Users with the same launch settings share lists and failures. So this set has only the secrets
//! that this server was given, and never all of the owner's secrets.

use std::{borrow::Cow, sync::Arc};

use crate::{
    config::{Backend, Launch, Template},
    environment,
    redact::{Credential, Masker, Place, SecretSet, Secrets},
};

pub(crate) struct ServerSecrets {
    pub all: Arc<Secrets>,
    /// The owner's secrets in the launch settings. They stay masked after they change in the vault.
    personal: Arc<SecretSet>,
    /// The values of `${NAME}` in the launch settings. Any of them may be a secret.
    variables: Arc<SecretSet>,
    pub tokens: Arc<Credential>,
    pub client_secret: Arc<Credential>,
}

impl ServerSecrets {
    pub(crate) fn new(
        all: &Arc<Secrets>,
        backend: &Backend,
        owner: &str,
        personal: SecretSet,
    ) -> Arc<Self> {
        let variables = backend.launch.iter().flat_map(passed_values).flat_map(Template::variables);
        let values = variables.filter(|(name, _)| !environment::is_public(name)).map(|it| it.1);
        // A credential such as `Bearer …` may also appear without its scheme.
        let values = values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)]);
        Arc::new(Self {
            all: all.clone(),
            personal: Arc::new(personal),
            variables: Arc::new(SecretSet::shared(values)),
            tokens: all.credential(owner),
            client_secret: all.credential(owner),
        })
    }

    /// Returns a masker for the values that are known to be secret.
    pub(crate) fn known(&self) -> Masker {
        let mut masker = self.all.for_everyone();
        masker.add(self.personal.clone());
        self.tokens.add_to(&mut masker);
        self.client_secret.add_to(&mut masker);
        masker
    }

    /// Returns a masker that also hides the variables. Any of them may be a secret, so failures and
    /// the log show none.
    fn known_and_variables(&self) -> Masker {
        let mut masker = self.known();
        masker.add(self.variables.clone());
        masker
    }

    pub(crate) fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.known_and_variables().mask(text, Place::Output)
    }

    /// How many bytes of a text [`Self::excerpt`] looks at.
    pub(crate) fn excerpt_input_len(&self, max_chars: usize) -> usize {
        max_chars * char::MAX_LEN_UTF8 + self.known_and_variables().lookahead()
    }

    /// Returns the first `max_chars` characters of a server's text, masked and on one line.
    pub(crate) fn excerpt(&self, text: &[u8], max_chars: usize) -> String {
        one_line(&self.masked_start(text, max_chars), max_chars)
    }

    /// Like [`Self::excerpt`], but keeps indentation and tabs, which a traceback needs.
    pub(crate) fn log_line(&self, line: &[u8], max_chars: usize) -> String {
        let plain = |c: char| if c.is_control() && c != '\t' { ' ' } else { c };
        self.masked_start(line, max_chars).trim_end().chars().map(plain).take(max_chars).collect()
    }

    fn masked_start(&self, text: &[u8], max_chars: usize) -> String {
        let (masker, bytes) = (self.known_and_variables(), max_chars * char::MAX_LEN_UTF8);
        let text = String::from_utf8_lossy(&text[..text.len().min(bytes + masker.lookahead())]);
        masker.mask_start(&text, bytes, Place::Output).into_owned()
    }
}

/// Returns the first `max_chars` characters of a text, with spaces for control characters.
pub(super) fn one_line(text: &str, max_chars: usize) -> String {
    let plain = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(max_chars).collect()
}

/// Returns the values that are passed to the server. A program's path and folder are left out,
/// because errors must be able to name them.
fn passed_values(launch: &Launch<Template>) -> Vec<&Template> {
    match launch {
        Launch::Child(child) => {
            let env = child.env.iter().map(|(_, value)| value);
            child.args.iter().chain(env).chain(&child.proxy).collect()
        }
        _ => launch.values(),
    }
}
