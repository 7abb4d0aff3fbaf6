//! Selects the certificate authorities that are trusted for the database's certificate.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::config::Store;

pub(crate) fn connector(store: &Store) -> Result<MakeRustlsConnect> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    let is_plain = store.connection.get_ssl_mode() == SslMode::Disable;
    let builder = match &store.root_certs {
        _ if is_plain => builder.with_root_certificates(roots),
        None => builder.with_platform_verifier()?,
        Some(file) => {
            let unreadable = || format!("cannot read a PEM certificate from {}", file.display());
            let certificates = CertificateDer::pem_file_iter(file).with_context(unreadable)?;
            roots.add_parsable_certificates(certificates.flatten());
            anyhow::ensure!(!roots.is_empty(), unreadable());
            builder.with_root_certificates(roots)
        }
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}
