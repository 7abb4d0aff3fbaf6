//! The `[http.oidc]` section: the identity provider whose tokens are accepted, and the access that
//! their claims grant.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{
    http::PublicUrl,
    profile::{Profiles, known_profiles},
};
use crate::config::{Loader, Spanned, is_loopback};

/// The validated `[http.oidc]` settings.
#[derive(Debug)]
pub struct Oidc {
    pub provider: Arc<Provider>,
    /// The accepted audiences. A token must name at least one of them.
    pub audiences: Vec<String>,
    /// The scopes that every token must have.
    pub scopes: Vec<String>,
    /// The claim that identifies the user.
    pub user_claim: String,
    /// The claim whose values select profiles and administrators, such as `groups`.
    pub claim: String,
    /// The profiles that each value of `claim` grants, in the file's order.
    pub profiles: Vec<(String, Vec<Arc<str>>)>,
    /// The values of `claim` that make a user an administrator.
    pub admins: Vec<String>,
    /// The id of the public OAuth client that the console uses to sign people in.
    pub console_client_id: Option<String>,
}

/// The identity provider that publishes the signing keys.
#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    pub issuer: SecureUrl,
    pub jwks_url: Option<SecureUrl>,
}

impl Oidc {
    /// Builds the user name `ISSUER#SUBJECT`. A subject is unique only within its issuer, and an
    /// issuer's URL never contains `#`.
    pub fn user_name(&self, subject: &str) -> String {
        [&self.provider.issuer.as_written, "#", subject].concat()
    }

    /// Whether `name` is the name of a user of this provider.
    pub fn is_user_name(&self, name: &str) -> bool {
        name.split_once('#').is_some_and(|(issuer, _)| issuer == self.provider.issuer.as_written)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OidcEntry {
    issuer: Option<SecureUrl>,
    jwks_url: Option<SecureUrl>,
    audience: Option<String>,
    scopes: Vec<String>,
    user_claim: Option<String>,
    claim: Option<String>,
    profiles: IndexMap<String, Vec<Spanned<String>>>,
    admins: Vec<String>,
    console_client_id: Option<String>,
}

impl OidcEntry {
    pub(crate) fn resolve(
        entry: Spanned<Self>,
        public_url: Option<&PublicUrl>,
        profiles: &Profiles,
        loader: &mut Loader,
    ) -> Option<Oidc> {
        let (offset, entry) = (entry.span().start, entry.into_inner());
        let grant = |(value, names): (_, Vec<_>)| (value, known_profiles(&names, profiles, loader));
        let granted = entry.profiles.into_iter().map(grant).collect();
        let audiences = match entry.audience.filter(|audience| !audience.is_empty()) {
            Some(audience) => vec![audience],
            None => public_url.map_or_else(Vec::new, |url| endpoints(url, profiles)),
        };
        let is_scope = |scope: &String| {
            !scope.is_empty() && scope.chars().all(|c| c.is_ascii_graphic() && !"\"\\".contains(c))
        };
        let (what, fix) = match entry.issuer {
            None => {
                ("has no `issuer`", "add the provider's address, as its tokens have it in `iss`")
            }
            _ if audiences.is_empty() => (
                "does not say whom tokens must be meant for",
                "add `audience`, or set `public_url` under [http]",
            ),
            _ if !entry.scopes.iter().all(is_scope) => {
                ("has an invalid scope", r#"list them one by one: ["mcp", "tools"]"#)
            }
            Some(issuer) => {
                return Some(Oidc {
                    provider: Arc::new(Provider { issuer, jwks_url: entry.jwks_url }),
                    audiences,
                    scopes: entry.scopes,
                    user_claim: entry.user_claim.unwrap_or("sub".into()),
                    claim: entry.claim.unwrap_or("groups".into()),
                    profiles: granted,
                    admins: entry.admins,
                    console_client_id: entry.console_client_id,
                });
            }
        };
        loader.report_table(offset, format_args!("[http.oidc] {what}"), fix);
        None
    }
}

/// Returns the default audiences, which are the URLs of all endpoints. A client requests a token
/// for exactly the URL that it was given.
fn endpoints(url: &PublicUrl, profiles: &Profiles) -> Vec<String> {
    let below = profiles.keys().flat_map(|name| [format!("/mcp/{name}"), format!("/sse/{name}")]);
    let paths = ["/mcp", "/mcp/", "/sse", "/"].map(String::from).into_iter().chain(below);
    let base = url.base();
    let encoded = |path: String| Url::parse(&format!("{base}{path}")).map(String::from);
    paths.filter_map(|path| encoded(path).ok()).chain([base.to_owned()]).collect()
}

/// An https URL. Plain http is accepted only on loopback.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct SecureUrl {
    /// The URL as it is written, because issuers are compared as exact strings.
    pub as_written: String,
    pub url: Url,
}

impl TryFrom<String> for SecureUrl {
    type Error = &'static str;

    fn try_from(as_written: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&as_written).ok().filter(|url| {
            let is_secure = url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
            is_secure && url.fragment().is_none() && url.password().is_none()
        });
        let invalid = "not an https:// address; http:// will do on loopback only";
        Ok(Self { url: url.ok_or(invalid)?, as_written: as_written.trim().to_owned() })
    }
}
