//! Where OAuth requests may go. The server chooses their addresses, and must not be able to aim the
//! gateway at a network that the config does not name.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rmcp::transport::OAuthAddressPolicy;
use tokio::net::lookup_host;
use url::{Host, Url};

use crate::config::is_loopback;

/// Codes and tokens cross no network in the clear, and a browser is handed nothing but a web page.
pub(super) fn check_scheme(server: &Url, url: &Url) -> Result<()> {
    let stays_here = url.scheme() == "http" && is_loopback(server) && is_loopback(url);
    ensure!(
        url.scheme() == "https" || stays_here,
        "OAuth needs https beyond this machine, and it would use {}://{}",
        url.scheme(),
        url.host_str().unwrap_or_default()
    );
    Ok(())
}

/// Resolves one request's host to the addresses that it may use, which are then those connected to.
#[derive(Clone)]
pub(super) struct AddressFilter {
    policy: OAuthAddressPolicy,
    /// Any other name is a proxy's.
    host: String,
}

impl AddressFilter {
    /// Private addresses are open only if the configured server or issuer has one.
    pub async fn new(server: &Url, issuer: Option<Url>, target: &Url) -> Result<Self> {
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
        ensure!(policy.allows_url(target), closed(&host));
        Ok(Self { policy, host })
    }

    fn allows(&self, address: IpAddr) -> bool {
        // Desktop proxies give every name a stand-in address from 198.18.0.0/15.
        let is_stand_in =
            matches!(address, IpAddr::V4(v4) if matches!(v4.octets(), [198, 18 | 19, ..]));
        is_stand_in || self.policy.allows_resolved_ip(address)
    }
}

impl Resolve for AddressFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let addresses = self.clone();
        Box::pin(async move {
            let mut found: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            found.retain(|address| {
                name.as_str() != addresses.host || addresses.allows(address.ip())
            });
            if found.is_empty() {
                return Err(closed(&addresses.host).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// None if only a proxy can resolve the name.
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

fn closed(host: &str) -> String {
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

    // These only judge addresses: nothing is resolved, and nothing connected to.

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
