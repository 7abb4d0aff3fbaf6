//! `[http]`: the endpoint that `serve --http` opens.

use std::{
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use serde::Deserialize;

use super::{Period, template::Scalar};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Address,
    /// Web pages, other than the gateway's own, that may call it.
    pub allowed_origins: Vec<Origin>,
    /// How long calls in flight may take to finish when the gateway is asked to stop.
    pub drain: Period,
    /// How long a connection may be silent, or refuse what is sent to it.
    pub connection_timeout: Period,
    /// How long a legacy session outlasts its last request and stream.
    pub session_timeout: Period,
    /// Legacy sessions kept in memory. Past it, the longest idle lose their subscriptions.
    pub sessions: usize,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: Address((Ipv4Addr::LOCALHOST, 7717).into()),
            allowed_origins: Vec::new(),
            drain: Period::seconds(30),
            connection_timeout: Period::seconds(120),
            session_timeout: Period::seconds(8 * 3600),
            sessions: 16_384,
        }
    }
}

/// An address to listen on. A port alone means loopback.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Scalar")]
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

/// As a browser sends it: scheme, host and port, in lower case.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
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
