//! Fetches and caches the identity provider's signing keys, and fetches them again as they rotate.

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

use super::AuthError;
use crate::config::{Provider, SecureUrl, is_loopback};

/// How long the keys, and a token checked with them, are trusted before they are checked again.
pub(crate) const KEY_TTL: Duration = Duration::from_secs(300);
/// The shortest time between two fetches. Anyone can cause a fetch by naming an unknown key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_SIZE: usize = 1 << 20;
const FORM_TYPE: &str = "application/x-www-form-urlencoded";

pub(crate) struct KeyCache {
    pub provider: Arc<Provider>,
    latest: Mutex<Option<Arc<Fetched>>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

/// The outcome of one fetch.
struct Fetched {
    /// The fetched keys, or the previous ones if the fetch failed.
    keys: Vec<Key>,
    started: Instant,
    has_failed: bool,
}

/// A key with its id (`kid`).
type Key = (Option<String>, DecodingKey);

impl KeyCache {
    pub(crate) fn new(provider: Arc<Provider>) -> Self {
        Self { provider, latest: Mutex::default(), fetching: Arc::default() }
    }

    /// Calls `try_key` with each cached key that may have signed a token, until it returns `Some`.
    /// If no key matches, fetches the keys and tries again.
    pub(crate) async fn find<T>(
        self: Arc<Self>,
        header: &Header,
        try_key: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<Option<T>, AuthError> {
        let find_in = |fetched: &Fetched| {
            let named =
                fetched.keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
            let keys = named.map(|(_, key)| key);
            keys.filter(|key| key.family() == header.alg.family()).find_map(&try_key)
        };
        let now = Instant::now();
        loop {
            let latest = self.latest.lock().clone();
            if let Some(latest) = latest.as_ref().filter(|it| now < it.started + KEY_TTL) {
                match find_in(latest) {
                    None if latest.started < now => {}
                    None if latest.has_failed => return Err(AuthError::ProviderDown),
                    found => return Ok(found),
                }
            }
            self.clone().refresh(latest).await?;
        }
    }

    /// Replaces `previous` with newly fetched keys. Concurrent callers share one fetch.
    async fn refresh(self: Arc<Self>, previous: Option<Arc<Fetched>>) -> Result<(), AuthError> {
        let lock = self.fetching.clone().lock_owned().await;
        if self.latest.lock().as_ref().map(Arc::as_ptr) != previous.as_ref().map(Arc::as_ptr) {
            return Ok(());
        }
        if let Some(previous) = &previous {
            sleep_until(previous.started + MIN_FETCH_INTERVAL).await;
        }
        // The fetch is spawned, so that a caller cannot avoid the interval by disconnecting.
        let fetching = tokio::spawn(async move {
            let (_lock, started) = (lock, Instant::now());
            let fetched = fetch(&self.provider).await.inspect_err(|error| {
                tracing::warn!("cannot fetch the identity provider's keys: {error:#}");
            });
            let has_failed = fetched.is_err();
            let keys =
                fetched.ok().or(previous.map(|previous| previous.keys.clone())).unwrap_or_default();
            *self.latest.lock() = Some(Arc::new(Fetched { keys, started, has_failed }));
        });
        fetching.await.map_err(|_| AuthError::ProviderDown)
    }
}

/// Fetches the provider's signing keys, and returns how many of them are usable.
pub(crate) async fn check_provider(provider: &Provider) -> anyhow::Result<usize> {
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
    // A key of an unsupported type is skipped, so that the others can still be used.
    let usable = |key| {
        let key: Jwk = serde_json::from_value(key).ok()?;
        let decoding = DecodingKey::from_jwk(&key).ok()?;
        let signs = key.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        (signs && decoding.family() != AlgorithmFamily::Hmac)
            .then_some((key.common.key_id, decoding))
    };
    let KeySet { keys } = request_json(address.url, None).await?;
    Ok(keys.into_iter().filter_map(usable).collect())
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: SecureUrl,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

/// Fetches the issuer's OpenID Connect metadata, or else its OAuth metadata (RFC 8414).
pub(super) async fn discover(issuer: &SecureUrl) -> anyhow::Result<Metadata> {
    let path = issuer.url.path().trim_end_matches('/');
    let get_at = |path: String| {
        let mut url = issuer.url.clone();
        url.set_path(&path);
        request_json::<Metadata>(url, None)
    };
    let oauth_path = format!("/.well-known/oauth-authorization-server{path}");
    let metadata = match get_at(format!("{path}/.well-known/openid-configuration")).await {
        Ok(metadata) => metadata,
        Err(first) => get_at(oauth_path).await.map_err(|_| first)?,
    };
    ensure!(
        metadata.issuer == issuer.as_written,
        "it calls itself {:?}, and `issuer` must be exactly that",
        metadata.issuer
    );
    Ok(metadata)
}

/// Requests a JSON document from the provider: with POST if there is a `form`, otherwise with GET.
pub(super) async fn request_json<T: DeserializeOwned>(
    url: Url,
    form: Option<String>,
) -> anyhow::Result<T> {
    let mut builder = Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .timeout(FETCH_TIMEOUT);
    builder = if is_loopback(&url) { builder.no_proxy() } else { builder };
    builder = match url.scheme() {
        "https" => builder.https_only(true),
        _ => builder.redirect(redirect::Policy::none()).tls_certs_only([]),
    };
    // Loading the root certificates takes a while.
    let client = tokio::task::spawn_blocking(|| builder.build()).await??;
    let request = match form {
        None => client.get(url.clone()),
        Some(form) => client.post(url.clone()).header("content-type", FORM_TYPE).body(form),
    };
    let response = request.send().await?.error_for_status()?;
    let body = Limited::new(reqwest::Body::from(response), MAX_DOCUMENT_SIZE).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
    serde_json::from_slice(&body).with_context(|| format!("{url} is not what a provider publishes"))
}
