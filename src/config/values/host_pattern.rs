//! Patterns that match the host of a URL.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

/// A host such as `example.com`, `*.example.com` for its subdomains, or `*` for any host. With a
/// port, as in `db:8080`, only that port matches.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct HostPattern {
    /// The host name, normalized as in a parsed URL: lower case and ASCII.
    name: String,
    is_suffix: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let host = host.strip_suffix('.').unwrap_or(host);
        let is_named = if self.is_suffix { host.ends_with(&self.name) } else { host == self.name };
        is_named && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let with_port =
            text.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
        let (name, port) = with_port.unwrap_or((&text, None));
        let parse = |name: &str| {
            let host = Host::parse(name.strip_suffix('.').unwrap_or(name)).ok();
            let invalid = r#"not a host; write "example.com", "*.example.com" or "10.0.0.7:8080""#;
            host.filter(|_| !name.contains(['*', ',', ';'])).ok_or(invalid)
        };
        let (name, is_suffix) = match name.strip_prefix("*.") {
            Some(parent) => (format!(".{}", parse(parent)?), true),
            None if name == "*" => (String::new(), true),
            None => (parse(name)?.to_string(), false),
        };
        Ok(Self { name, is_suffix, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_suffix { "*" } else { "" }, self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
