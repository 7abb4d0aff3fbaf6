//! HTTP requests to one server. Errors name its origin only, since paths and queries hold keys.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use bytes::{Bytes, BytesMut};
use futures_util::TryFutureExt;
use reqwest::{Client, ClientBuilder, Proxy, Request, Response, redirect};
use tokio::sync::Mutex;
use url::Url;

use crate::{
    config::{RemoteLaunch, is_loopback},
    quota::{OverQuota, Share},
    upstream::{Failure, Instance, oauth::Bearer, pool::Shared, secrets::ServerSecrets},
    wire::RpcError,
};

/// The value of `proxy` that overrides the system's with a direct connection.
pub const NO_PROXY: &str = "none";

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

/// One client for each way out, because loading root certificates is slow. They keep no cookies,
/// so users can share them.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<Route, Client>>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// `None` is the system's.
    proxy: Option<String>,
    needs_roots: bool,
}

impl Clients {
    async fn get(&self, url: &Url, proxy: Option<&str>) -> Result<Client, String> {
        let route = Route::to(url, proxy);
        let mut clients = self.0.lock().await;
        if !clients.contains_key(&route) {
            let building = route.clone();
            let built = tokio::task::spawn_blocking(move || building.builder()?.build()).await;
            let built = built.map_err(|error| error.to_string())?;
            clients.insert(
                route.clone(),
                built
                    .map_err(|error| format!("cannot set up its proxy or TLS: {}", cause(error)))?,
            );
        }
        Ok(clients[&route].clone())
    }
}

impl Route {
    pub fn to(url: &Url, proxy: Option<&str>) -> Self {
        let proxy = proxy.or(is_loopback(url).then_some(NO_PROXY));
        let needs_roots =
            url.scheme() == "https" || proxy.is_none_or(|proxy| proxy.starts_with("https"));
        Self { proxy: proxy.map(String::from), needs_roots }
    }

    pub fn builder(&self) -> reqwest::Result<ClientBuilder> {
        // Another origin must not get this server's headers.
        let same_origin = redirect::Policy::custom(|attempt| {
            let stays = attempt.url().origin() == attempt.previous()[0].origin();
            if stays && attempt.previous().len() < 5 { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .redirect(same_origin)
            .referer(false)
            .connect_timeout(Duration::from_secs(20))
            // Shorter than the five seconds of Node and uvicorn: a call that meets a closing
            // connection cannot be sent again.
            .pool_idle_timeout(Duration::from_secs(4));
        builder = match self.proxy.as_deref() {
            None => builder,
            Some(NO_PROXY) => builder.no_proxy(),
            Some(proxy) => builder.proxy(Proxy::all(proxy)?),
        };
        Ok(if self.needs_roots { builder } else { builder.tls_certs_only([]) })
    }
}

pub struct Remote {
    pub url: Url,
    headers: HeaderMap,
    client: Client,
    bearer: Option<Arc<Bearer>>,
    secrets: Arc<ServerSecrets>,
    pub(super) shared: Arc<Shared>,
}

impl Remote {
    pub async fn new(instance: &Instance, launch: &RemoteLaunch<String>) -> Result<Self, Failure> {
        let (url, headers) = launch.request_parts().map_err(Failure::Unreachable)?;
        let shared = instance.shared.clone();
        let client = shared
            .clients
            .get(&url, launch.proxy.as_deref())
            .await
            .map_err(Failure::Unreachable)?;
        // The builder turns a name and password in the URL into a header.
        let template = client.get(url).headers(headers).build();
        let template = template.map_err(|error| Failure::Unreachable(cause(error)))?;
        Ok(Self {
            url: template.url().clone(),
            headers: template.headers().clone(),
            client,
            bearer: instance.bearer.clone(),
            secrets: instance.secrets.clone(),
            shared,
        })
    }

    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Failure> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        if body.is_some() {
            headers.insert(header::CONTENT_TYPE, JSON);
        }
        let mut request = Request::new(method, url.clone());
        *request.headers_mut() = headers;
        *request.body_mut() = body.map(Into::into);
        let execute = |request| self.client.execute(request).map_err(|error| self.failure(error));
        match &self.bearer {
            Some(bearer) => bearer.send(request, execute).await,
            None => execute(request).await,
        }
    }

    pub fn failure(&self, error: reqwest::Error) -> Failure {
        let origin = self.url.origin().ascii_serialization();
        if error.is_connect() {
            Failure::Unreachable(format!("cannot connect to {origin}: {}", cause(error)))
        } else {
            Failure::Broken(format!("the connection to {origin} broke: {}", cause(error)))
        }
    }

    /// While it is read, it counts against `share`.
    pub async fn body(
        &self,
        mut response: Response,
        share: Option<&Share>,
    ) -> Result<Bytes, Failure> {
        let limit = self.shared.message_limit();
        let fits =
            |size: u64| (size <= limit.as_u64()).then_some(size).ok_or_else(|| too_large(limit));
        let announced = fits(response.content_length().unwrap_or(0))? as usize;
        let (mut body, reservation) = (BytesMut::new(), share.map(|share| share.reserve(0)));
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failure(error))? {
            if body.is_empty() && chunk.len() == announced {
                return Ok(chunk);
            }
            fits((body.len() + chunk.len()) as u64)?;
            reservation.iter().try_for_each(|it| it.add_reply(chunk.len())).map_err(over_quota)?;
            body.reserve(announced.saturating_sub(body.len()));
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    /// The failure that a response with an unwanted status stands for.
    pub fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        let detail = match status.as_u16() {
            300..=399 => "; put the address that it redirects to in `url`".into(),
            401 if self.bearer.is_some() => {
                "; check the credentials in its `headers`, or try `mcpbay login`".into()
            }
            // The request had a login's token or none, so the reason is in the body if anywhere.
            401 | 403 if self.bearer.is_none() || !self.headers.is_empty() => {
                "; check the credentials in its `headers`".into()
            }
            _ if body.is_empty() || body.trim_ascii_start().starts_with(b"<") => String::new(),
            _ => format!(": {}", self.secrets.excerpt(body, 200)),
        };
        Failure::Refused { status, detail }
    }
}

pub fn too_large(limit: bytesize::ByteSize) -> Failure {
    Failure::Broken(format!("its reply is unusable. {}", RpcError::too_large(limit).message()))
}

pub fn over_quota(error: OverQuota) -> Failure {
    Failure::Broken(format!("the call has run, but its reply was not taken. {error}"))
}

/// The innermost error is the one that says what happened.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
