//! The TLS and OIDC setup: a certificate, an identity provider, and a token that it has signed.

use std::{fs, path::Path, sync::Arc};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::{Json, Router, routing::get};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider},
};
use tokio_util::task::AbortOnDropHandle;

pub struct Secure {
    /// The text to add to the gateway's config.
    pub settings: String,
    pub token: String,
    pub tls: TlsConnector,
    _provider: AbortOnDropHandle<std::io::Result<()>>,
}

impl Secure {
    pub async fn set_up(config_folder: &Path) -> anyhow::Result<Self> {
        let issued = rcgen::generate_simple_self_signed(["localhost".into()])?;
        fs::write(config_folder.join("cert.pem"), issued.cert.pem())?;
        fs::write(config_folder.join("key.pem"), issued.signing_key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(issued.cert.der().clone())?;
        let tls = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();

        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
        let key = EncodingKey::from_ec_der(key.to_pkcs8v1()?.as_ref());
        let keys = json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256)?] });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let issuer = format!("http://{}", listener.local_addr()?);
        let provider = axum::serve(listener, Router::new().route("/keys", get(Json(keys))));
        let expiry = get_current_timestamp() + 3600;
        let claims = json!({ "iss": issuer, "sub": "bench", "aud": "bench", "exp": expiry, "groups": ["staff"] });
        Ok(Self {
            settings: format!(
                "[profiles.all]\n[http]\ntls = {{ cert = 'cert.pem', key = 'key.pem' }}\n\
                 [http.oidc]\nissuer = '{issuer}'\njwks_url = '{issuer}/keys'\naudience = 'bench'\n\
                 profiles = {{ staff = ['all'] }}\n"
            ),
            token: jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key)?,
            tls: Arc::new(tls).into(),
            _provider: AbortOnDropHandle::new(tokio::spawn(provider.into_future())),
        })
    }
}
