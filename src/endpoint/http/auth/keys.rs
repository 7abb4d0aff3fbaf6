//! The identity provider's signing keys, fetched when they are needed and followed as they rotate.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use parking_lot::Mutex;
use reqwest::{Client, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::Denial;
use crate::config::{Provider, SecureUrl, is_loopback};

/// How long the keys, and a token checked with them, are trusted before they are looked at again.
pub const KEY_LIFE: Duration = Duration::from_secs(300);
/// Between fetches. Any stranger can ask for one, by making up a key.
const PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_DOCUMENT: usize = 1 << 20;

pub struct Keys {
    pub provider: Arc<Provider>,
    latest: Mutex<Option<Arc<Fetched>>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

struct Fetched {
    /// After a failure, those from before.
    keys: Vec<Key>,
    began: Instant,
    has_failed: bool,
}

type Key = (Option<String>, DecodingKey);

impl Keys {
    pub fn new(provider: Arc<Provider>) -> Self {
        Self { provider, latest: Mutex::default(), fetching: Arc::default() }
    }

    /// Tries the keys that may have signed a token, and if none has, those that the provider has now.
    pub async fn find<T>(
        self: Arc<Self>,
        header: &Header,
        try_key: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<Option<T>, Denial> {
        let among = |fetched: &Fetched| {
            let named =
                fetched.keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
            let keys = named.map(|(_, key)| key);
            keys.filter(|key| key.family() == header.alg.family()).find_map(&try_key)
        };
        let asked = Instant::now();
        loop {
            let latest = self.latest.lock().clone();
            if let Some(latest) = latest.as_ref().filter(|it| asked < it.began + KEY_LIFE) {
                match among(latest) {
                    None if latest.began < asked => {}
                    None if latest.has_failed => return Err(Denial::ProviderDown),
                    found => return Ok(found),
                }
            }
            self.clone().replace(latest).await?;
        }
    }

    /// All who wait at the same time share one fetch.
    async fn replace(self: Arc<Self>, before: Option<Arc<Fetched>>) -> Result<(), Denial> {
        let turn = self.fetching.clone().lock_owned().await;
        if self.latest.lock().as_ref().map(Arc::as_ptr) != before.as_ref().map(Arc::as_ptr) {
            return Ok(());
        }
        if let Some(before) = &before {
            sleep_until(before.began + PAUSE).await;
        }
        // A task of its own, or a caller could get round the pause by hanging up.
        let fetching = tokio::spawn(async move {
            let (_turn, began) = (turn, Instant::now());
            let fetched = fetch(&self.provider).await.inspect_err(|error| {
                tracing::warn!("cannot fetch the identity provider's keys: {error:#}");
            });
            let has_failed = fetched.is_err();
            let keys =
                fetched.ok().or(before.map(|before| before.keys.clone())).unwrap_or_default();
            *self.latest.lock() = Some(Arc::new(Fetched { keys, began, has_failed }));
        });
        fetching.await.map_err(|_| Denial::ProviderDown)
    }
}

/// How many keys the provider signs with.
pub async fn check_provider(provider: &Provider) -> anyhow::Result<usize> {
    let keys = fetch(provider).await?;
    ensure!(!keys.is_empty(), "it publishes no RSA, EC or Ed25519 key for signatures");
    Ok(keys.len())
}

async fn fetch(provider: &Provider) -> anyhow::Result<Vec<Key>> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let address = match &provider.jwks_url {
        Some(address) => address.clone(),
        None => discover(&provider.issuer).await?.jwks_uri,
    };
    // A key of a kind that we lack must not cost us the others.
    let usable = |key| {
        let key: Jwk = serde_json::from_value(key).ok()?;
        let decoding = DecodingKey::from_jwk(&key).ok()?;
        let signs = key.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        (signs && decoding.family() != AlgorithmFamily::Hmac)
            .then_some((key.common.key_id, decoding))
    };
    Ok(ask::<KeySet>(address.url, None).await?.keys.into_iter().filter_map(usable).collect())
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: SecureUrl,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

pub(super) async fn discover(issuer: &SecureUrl) -> anyhow::Result<Metadata> {
    let path = issuer.url.path().trim_end_matches('/');
    let at = |path: String| {
        let mut url = issuer.url.clone();
        url.set_path(&path);
        ask::<Metadata>(url, None)
    };
    let metadata = match at(format!("{path}/.well-known/openid-configuration")).await {
        Ok(metadata) => metadata,
        Err(first) => {
            at(format!("/.well-known/oauth-authorization-server{path}")).await.map_err(|_| first)?
        }
    };
    ensure!(
        metadata.issuer == issuer.written,
        "it calls itself {:?}, and `issuer` must be exactly that",
        metadata.issuer
    );
    Ok(metadata)
}

/// Gets a document from the provider, or posts it a `form`.
pub(super) async fn ask<T: DeserializeOwned>(url: Url, form: Option<String>) -> anyhow::Result<T> {
    let mut builder = Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .timeout(PATIENCE);
    builder = if is_loopback(&url) { builder.no_proxy() } else { builder };
    builder = match url.scheme() {
        "https" => builder.https_only(true),
        _ => builder.redirect(redirect::Policy::none()).tls_certs_only([]),
    };
    // Loading the root certificates takes a while.
    let client = tokio::task::spawn_blocking(|| builder.build()).await??;
    let request = match form {
        None => client.get(url.clone()),
        Some(form) => client
            .post(url.clone())
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form),
    };
    let response = request.send().await?.error_for_status()?;
    let body = Limited::new(reqwest::Body::from(response), LARGEST_DOCUMENT).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
    serde_json::from_slice(&body).with_context(|| format!("{url} is not what a provider publishes"))
}
