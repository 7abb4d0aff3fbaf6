//! `[http.oidc]`: whose tokens are accepted, and what their claims are worth.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{
    Spanned,
    host::is_loopback,
    http::PublicUrl,
    problem::Report,
    profile::{Profiles, known_profiles},
};

#[derive(Debug)]
pub struct Oidc {
    pub provider: Arc<Provider>,
    /// A token must be meant for one of these.
    pub audiences: Vec<String>,
    /// A token must have all of these.
    pub scopes: Vec<String>,
    pub user_claim: String,
    pub claim: String,
    /// For each value of the claim, in the file's order.
    pub profiles: Vec<(String, Vec<Arc<str>>)>,
    /// The values of the claim that make an administrator.
    pub admins: Vec<String>,
    /// The public client as which the console logs people in.
    pub console_client_id: Option<String>,
}

/// Where the signing keys come from.
#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    pub issuer: SecureUrl,
    pub jwks_url: Option<SecureUrl>,
}

impl Oidc {
    /// A subject is unique only within its issuer, whose address never has a `#`.
    pub fn user_name(&self, subject: &str) -> String {
        [&self.provider.issuer.written, "#", subject].concat()
    }

    pub fn is_user_name(&self, name: &str) -> bool {
        name.split_once('#').is_some_and(|(issuer, _)| issuer == self.provider.issuer.written)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OidcEntry {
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
    pub fn resolve(
        entry: Spanned<Self>,
        public_url: Option<&PublicUrl>,
        profiles: &Profiles,
        report: &mut Report,
    ) -> Option<Oidc> {
        let (offset, entry) = (entry.span().start, entry.into_inner());
        let granted = entry.profiles.iter();
        let granted =
            granted.map(|(value, names)| (value.clone(), known_profiles(names, profiles, report)));
        let granted = granted.collect();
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
        if !report.damaged_tables.contains(&offset) {
            report.add(offset, format_args!("[http.oidc] {what}"), fix);
        }
        None
    }
}

/// A client asks for a token for the very address that it was given.
fn endpoints(url: &PublicUrl, profiles: &Profiles) -> Vec<String> {
    let below = profiles.keys().flat_map(|name| [format!("/mcp/{name}"), format!("/sse/{name}")]);
    let paths = ["/mcp", "/mcp/", "/sse", "/"].map(String::from).into_iter().chain(below);
    let base = url.base();
    let encoded = |path: String| Url::parse(&format!("{base}{path}")).map(String::from);
    paths.filter_map(|path| encoded(path).ok()).chain([base.to_owned()]).collect()
}

/// An address from which nobody on the way can swap the answer.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct SecureUrl {
    /// Issuers are compared letter by letter.
    pub written: String,
    pub url: Url,
}

impl TryFrom<String> for SecureUrl {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&written).ok().filter(|url| {
            let is_secure = url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
            is_secure && url.fragment().is_none() && url.password().is_none()
        });
        let invalid = "not an https:// address; http:// will do on loopback only";
        Ok(Self { url: url.ok_or(invalid)?, written: written.trim().to_owned() })
    }
}
