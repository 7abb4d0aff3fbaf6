//! Outgoing HTTP: proxies, redirects and TLS roots, for remote servers and for OAuth.

use std::{collections::HashMap, error::Error, time::Duration};

use anyhow::anyhow;
use axum::http::{HeaderValue, header};
use reqwest::{Client, ClientBuilder, Proxy, Response, redirect};
use tokio::sync::Mutex;
use url::Url;

use crate::config::is_loopback;

/// The value of `proxy` that asks for a direct connection instead of the system's proxy.
pub(crate) const NO_PROXY: &str = "none";

pub(crate) const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

/// One HTTP client for each set of options, because loading root certificates is slow. The clients
/// keep no cookies, so users can share them.
#[derive(Default)]
pub(crate) struct HttpClients(Mutex<HashMap<ClientOptions, Client>>);

/// The settings of an HTTP client that depend on where it connects to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClientOptions {
    /// `None` means the system's proxy.
    proxy: Option<String>,
    /// Whether TLS is used, so that the root certificates must be loaded.
    needs_roots: bool,
}

impl HttpClients {
    pub(crate) async fn get(&self, url: &Url, proxy: Option<&str>) -> anyhow::Result<Client> {
        let options = ClientOptions::for_url(url, proxy);
        let mut clients = self.0.lock().await;
        if !clients.contains_key(&options) {
            let building = options.clone();
            let built = tokio::task::spawn_blocking(move || building.builder()?.build()).await?;
            let failed = |error| anyhow!("cannot set up its proxy or TLS: {}", root_cause(error));
            clients.insert(options.clone(), built.map_err(failed)?);
        }
        Ok(clients[&options].clone())
    }
}

impl ClientOptions {
    pub(crate) fn for_url(url: &Url, proxy: Option<&str>) -> Self {
        let proxy = proxy.or(is_loopback(url).then_some(NO_PROXY));
        let needs_roots =
            url.scheme() == "https" || proxy.is_none_or(|proxy| proxy.starts_with("https"));
        Self { proxy: proxy.map(String::from), needs_roots }
    }

    pub(crate) fn builder(&self) -> reqwest::Result<ClientBuilder> {
        // Another origin must not get this server's headers.
        let same_origin = redirect::Policy::custom(|attempt| {
            let is_same = attempt.url().origin() == attempt.previous()[0].origin();
            if is_same && attempt.previous().len() < 5 { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .redirect(same_origin)
            .referer(false)
            .connect_timeout(Duration::from_secs(20))
            // This is shorter than the five seconds of Node and uvicorn, because a call that is
            // sent on a closing connection cannot be retried.
            .pool_idle_timeout(Duration::from_secs(4));
        builder = match self.proxy.as_deref() {
            None => builder,
            Some(NO_PROXY) => builder.no_proxy(),
            Some(proxy) => builder.proxy(Proxy::all(proxy)?),
        };
        Ok(if self.needs_roots { builder } else { builder.tls_certs_only([]) })
    }
}

/// Returns the message of the innermost error. The URL is removed, because it may contain a key.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

pub(crate) fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && content_type.is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()))
}
