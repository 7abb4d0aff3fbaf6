//! The `[http]` section: the endpoint that `serve --http` opens.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::oidc::OidcEntry;
use crate::config::{Period, Scalar, Source, Spanned, paths::expand_home};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Address,
    pub(in crate::config) auth: Option<Auth>,
    /// The URL at which clients reach the gateway, if they use a reverse proxy or a host name.
    pub public_url: Option<PublicUrl>,
    pub tls: Option<Tls>,
    /// Allows serving beyond loopback without TLS, so tokens cross the network unencrypted.
    pub insecure_http: bool,
    pub(in crate::config) oidc: Option<Spanned<OidcEntry>>,
    /// The origins of the web pages that may call the gateway, in addition to its own.
    pub allowed_origins: Vec<Origin>,
    /// How long calls in flight may take to finish when the gateway is asked to stop.
    pub drain: Period,
    /// How long a connection may be idle or leave a request unfinished. On Linux, this also limits
    /// how long the client may refuse to receive data.
    pub connection_timeout: Period,
    /// How long a legacy session is kept after its last request or stream has ended.
    pub session_timeout: Period,
    /// The maximum number of legacy sessions in memory. At the limit, the user with the most
    /// sessions loses the ones that have been idle the longest.
    pub sessions: usize,
    /// The maximum number of open connections. At the limit, the user with the most connections
    /// loses the oldest one.
    pub connections: usize,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: Address((Ipv4Addr::LOCALHOST, 7717).into()),
            auth: None,
            public_url: None,
            tls: None,
            insecure_http: false,
            oidc: None,
            allowed_origins: Vec::new(),
            drain: Period::seconds(30),
            connection_timeout: Period::seconds(120),
            session_timeout: Period::seconds(8 * 3600),
            sessions: 16_384,
            connections: 16_384,
        }
    }
}

/// Makes every request need a token, even if there are no users. `"required"` is the only value.
/// Users, OIDC, a `public_url` or an address beyond loopback have the same effect.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Auth {
    Required,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    cert: String,
    key: String,
}

impl Tls {
    /// Returns the paths of the certificate chain and of its private key.
    pub fn files(&self, source: &Source) -> (PathBuf, PathBuf) {
        let file = |path| source.folder().join(expand_home(path));
        (file(&self.cert), file(&self.key))
    }
}

/// The gateway's base URL, such as `https://mcp.example.com`. A trailing `/mcp` is ignored.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct PublicUrl {
    base: String,
    path_start: usize,
}

impl PublicUrl {
    /// The whole URL, without a trailing slash.
    pub fn base(&self) -> &str {
        &self.base
    }

    pub fn origin(&self) -> &str {
        &self.base[..self.path_start]
    }

    /// The path prefix that a reverse proxy removes from each request.
    pub fn path(&self) -> &str {
        &self.base[self.path_start..]
    }
}

impl TryFrom<String> for PublicUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "https" | "http") && url[url::Position::AfterPath..].is_empty()
        });
        let url = url.ok_or(r#"not an address; write one such as "https://mcp.example.com""#)?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let path = path.strip_suffix("/mcp").unwrap_or(path);
        Ok(Self { path_start: origin.len(), base: origin + path })
    }
}

/// An address to listen on. A port alone means loopback.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(with = "Scalar")]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let invalid = r#"not an address; write an IP address and a port, such as "127.0.0.1:7717""#;
        on_loopback.or_else(|_| text.parse()).map(Self).map_err(|_| invalid)
    }
}

impl TryFrom<Scalar> for Address {
    type Error = &'static str;

    fn try_from(value: Scalar) -> Result<Self, Self::Error> {
        value.0.parse()
    }
}

/// The scheme, host and optional port of a web page, such as `https://app.example.com`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Origin(pub String);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok();
        let url = url.filter(|url| url.has_host() && matches!(url.path(), "" | "/"));
        let url = url.ok_or(r#"not an origin; write one such as "https://app.example.com""#)?;
        Ok(Self(url[..url::Position::AfterPort].to_owned()))
    }
}
