//! Restricts the addresses of OAuth requests. The server chooses these addresses, and must not be
//! able to direct the gateway to a network that the config does not name.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rmcp::transport::OAuthAddressPolicy;
use tokio::net::lookup_host;
use url::{Host, Url};

use crate::config::is_loopback;

/// Requires https, unless both URLs are on loopback. Codes and tokens then never cross a network
/// unencrypted, and a browser is only ever given a web page to open.
pub(super) fn check_scheme(server: &Url, url: &Url) -> Result<()> {
    let is_local = url.scheme() == "http" && is_loopback(server) && is_loopback(url);
    ensure!(
        url.scheme() == "https" || is_local,
        "OAuth needs https beyond this machine, and it would use {}://{}",
        url.scheme(),
        url.host_str().unwrap_or_default()
    );
    Ok(())
}

/// A DNS resolver that returns only the allowed addresses of one request's host. The connection
/// uses exactly the addresses that were checked.
#[derive(Clone)]
pub(super) struct AddressFilter {
    policy: OAuthAddressPolicy,
    /// The request's host. Any other name that is resolved is a proxy's, and is not filtered.
    host: String,
}

impl AddressFilter {
    /// Creates the filter for `target`. Private addresses are allowed only if the configured server
    /// or issuer has one.
    pub(crate) async fn new(server: &Url, issuer: Option<Url>, target: &Url) -> Result<Self> {
        let mut policy = OAuthAddressPolicy::new(server);
        let wider = policy.allowing_private_addresses();
        for configured in [server].into_iter().chain(&issuer) {
            let is_private =
                |&ip: &IpAddr| wider.allows_resolved_ip(ip) && !policy.allows_resolved_ip(ip);
            if addresses(configured).await.iter().any(is_private) {
                policy = wider;
            }
        }
        let host = target.host_str().unwrap_or_default().to_owned();
        ensure!(policy.allows_url(target), internal_address_error(&host));
        Ok(Self { policy, host })
    }

    fn allows(&self, address: IpAddr) -> bool {
        // Desktop proxies resolve every name to a fake address in 198.18.0.0/15.
        let is_fake =
            matches!(address, IpAddr::V4(v4) if matches!(v4.octets(), [198, 18 | 19, ..]));
        is_fake || self.policy.allows_resolved_ip(address)
    }
}

impl Resolve for AddressFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let filter = self.clone();
        Box::pin(async move {
            let mut found: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            found.retain(|address| name.as_str() != filter.host || filter.allows(address.ip()));
            if found.is_empty() {
                return Err(internal_address_error(&filter.host).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// Returns the addresses of the URL's host. The list is empty if only a proxy can resolve the name.
async fn addresses(url: &Url) -> Vec<IpAddr> {
    match url.host() {
        Some(Host::Domain(name)) => {
            lookup_host((name, 0)).await.into_iter().flatten().map(|found| found.ip()).collect()
        }
        Some(Host::Ipv4(address)) => vec![address.into()],
        Some(Host::Ipv6(address)) => vec![address.into()],
        None => Vec::new(),
    }
}

fn internal_address_error(host: &str) -> String {
    format!(
        "{host} is an internal address and the server is not; if it is your own authorization \
         server, name it in `issuer` under `oauth`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    // These tests only check addresses. They resolve no name and open no connection.

    #[test]
    fn plain_http_stays_on_this_machine() {
        let (here, away) = (url("http://127.0.0.1/mcp"), url("https://mcp.example/mcp"));
        assert!(check_scheme(&here, &url("http://localhost:9/token")).is_ok());
        assert!(check_scheme(&away, &url("https://id.example/token")).is_ok());
        assert!(check_scheme(&here, &url("http://id.example/token")).is_err());
        assert!(check_scheme(&away, &here).is_err());
    }

    #[tokio::test]
    async fn only_the_config_opens_an_internal_network() {
        let (public, private) = (url("https://203.0.113.1/mcp"), url("https://10.0.0.1/mcp"));
        let (neighbour, here) = (url("https://10.0.0.2/token"), url("https://127.0.0.1/token"));
        assert!(AddressFilter::new(&public, None, &neighbour).await.is_err());
        assert!(AddressFilter::new(&public, Some(neighbour.clone()), &neighbour).await.is_ok());
        assert!(AddressFilter::new(&private, None, &neighbour).await.is_ok());
        assert!(AddressFilter::new(&private, None, &here).await.is_err());

        let addresses = AddressFilter::new(&public, None, &public).await.unwrap();
        assert!(addresses.allows([198, 19, 0, 1].into()));
        assert!(
            !addresses.allows([10, 0, 0, 2].into()) && !addresses.allows([127, 0, 0, 1].into())
        );
    }
}
