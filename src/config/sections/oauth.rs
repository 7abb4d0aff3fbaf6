//! The `[servers.NAME.oauth]` section: the gateway's settings as an OAuth client of a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::Mistake;

/// How the gateway gets OAuth tokens for this server.
// `T` is the type of each value that may contain `${…}`, as in `Launch`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth<T> {
    #[serde(default)]
    pub grant: Grant,
    pub client_id: Option<T>,
    pub client_secret: Option<T>,
    pub private_key: Option<T>,
    #[serde(default)]
    pub algorithm: Algorithm,
    pub client_metadata_url: Option<String>,
    /// The redirect URL, for a client that is registered with a fixed one. Write it exactly as it
    /// is registered, because authorization servers compare it as text.
    pub redirect_url: Option<String>,
    pub issuer: Option<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// A person logs in.
    #[default]
    AuthorizationCode,
    /// The gateway gets tokens in its own name.
    ClientCredentials,
}

/// The algorithm for signing with `private_key`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    #[default]
    Rs256,
    Rs384,
    Rs512,
    Es256,
    Es384,
}

impl<T> OAuth<T> {
    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.client_id.iter().chain(self.credentials())
    }

    /// Returns the values that authenticate the client: its secret and its private key.
    pub(super) fn credentials(&self) -> impl Iterator<Item = &T> {
        self.client_secret.iter().chain(&self.private_key)
    }

    pub fn try_map<U, E>(&self, mut f: impl FnMut(&T) -> Result<U, E>) -> Result<OAuth<U>, E> {
        Ok(OAuth {
            grant: self.grant,
            client_id: self.client_id.as_ref().map(&mut f).transpose()?,
            client_secret: self.client_secret.as_ref().map(&mut f).transpose()?,
            private_key: self.private_key.as_ref().map(&mut f).transpose()?,
            algorithm: self.algorithm,
            client_metadata_url: self.client_metadata_url.clone(),
            redirect_url: self.redirect_url.clone(),
            issuer: self.issuer.clone(),
            scopes: self.scopes.clone(),
        })
    }

    /// Looks for an invalid URL, or for settings that do not fit together.
    pub(super) fn find_mistake(&self) -> Option<Mistake> {
        let is_url =
            |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let mut urls =
            [&self.client_metadata_url, &self.redirect_url, &self.issuer].into_iter().flatten();
        let credentials = self.credentials().count();
        Some(match self.grant {
            _ if !urls.all(|url| is_url(url)) => (
                "has an `issuer`, `redirect_url` or `client_metadata_url` that is not a URL",
                "write it out in full, starting with https://",
            ),
            _ if credentials > 0 && self.client_id.is_none() => {
                ("has no `client_id` under `oauth`", "add the id that its secret or key belongs to")
            }
            Grant::ClientCredentials if credentials != 1 => (
                "uses client credentials, which need either `client_secret` or `private_key`",
                "give exactly one of them under `oauth`",
            ),
            Grant::AuthorizationCode if self.private_key.is_some() => (
                "has a `private_key`, which a person's login does not use",
                "add `grant = \"client_credentials\"`, or use `client_secret`",
            ),
            _ => return None,
        })
    }
}
