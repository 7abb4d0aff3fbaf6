//! The listening socket: its address, and whether it uses TLS. A reload changes neither.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::config::{Config, Http, Source, Tls};

pub(super) const NEEDS_TLS: &str = "tokens would cross the network in the clear. Under [http], \
    set `tls`, or the https `public_url` of a reverse proxy, or `insecure_http = true`";

pub(crate) struct Socket {
    pub address: SocketAddr,
    tls: Option<ArcSwap<ServerConfig>>,
}

impl Socket {
    /// Loads the certificate, but does not bind yet. Fails if tokens would cross the network
    /// unencrypted.
    pub(crate) fn from_config(address: SocketAddr, config: &Config) -> anyhow::Result<Self> {
        let tls = config.http.tls.as_ref().map(|tls| load_tls(tls, &config.source)).transpose()?;
        let socket = Self { address, tls: tls.map(ArcSwap::from_pointee) };
        ensure!(socket.protects_tokens(&config.http), "{address} is not loopback, so {NEEDS_TLS}");
        Ok(socket)
    }

    /// Describes a loopback socket without TLS, whatever the config says. Port 0 means any port.
    pub(crate) fn loopback(port: u16) -> Self {
        Self { address: (std::net::Ipv4Addr::LOCALHOST, port).into(), tls: None }
    }

    /// Binds the address. The returned socket has the port that was actually bound.
    pub(crate) async fn listen(self) -> anyhow::Result<(Self, TcpListener)> {
        let listener = TcpListener::bind(self.address).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", self.address))?;
        Ok((Self { address: listener.local_addr()?, ..self }, listener))
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.address.ip().is_loopback()
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_encrypted() { "https" } else { "http" }
    }

    /// Whether tokens stay off the network or are encrypted, or the config accepts the risk.
    pub(super) fn protects_tokens(&self, http: &Http) -> bool {
        self.is_loopback()
            || self.is_encrypted()
            || http.insecure_http
            || http.public_url.as_ref().is_some_and(|url| url.origin().starts_with("https:"))
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.tls.as_ref().map(|tls| tls.load_full().into())
    }

    /// Reads the certificate again. Only new connections use it.
    pub(super) fn reload_certificate(&self, config: &Config) {
        match (&self.tls, &config.http.tls) {
            (Some(current), Some(tls)) => match load_tls(tls, &config.source) {
                Ok(reloaded) => current.store(Arc::new(reloaded)),
                Err(error) => tracing::error!("the old certificate stays in use: {error:#}"),
            },
            (None, None) => {}
            _ => tracing::warn!("turning TLS on or off takes a restart"),
        }
    }
}

fn load_tls(tls: &Tls, source: &Source) -> anyhow::Result<ServerConfig> {
    let (cert, key) = tls.files(source);
    let unreadable = || format!("cannot read a PEM certificate from {}", cert.display());
    let chain = CertificateDer::pem_file_iter(&cert).and_then(Iterator::collect);
    let chain: Vec<_> = chain.with_context(unreadable)?;
    ensure!(!chain.is_empty(), unreadable());
    let private_key = PrivateKeyDer::from_pem_file(&key)
        .with_context(|| format!("cannot read an unencrypted PEM key from {}", key.display()))?;
    let mut server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .with_context(|| format!("{} is not the key of {}", key.display(), cert.display()))?;
    server.alpn_protocols = vec![b"http/1.1".into()];
    Ok(server)
}
