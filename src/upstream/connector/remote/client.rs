//! Sends HTTP requests to one server. Errors name only its origin, because a path or a query may
//! contain a key.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use bytes::{Bytes, BytesMut};
use futures_util::TryFutureExt;
use reqwest::{Client, Request, Response};
use url::Url;

use super::RemoteConnector;
use crate::{
    credentials::BearerAuth,
    http_client::root_cause,
    quota::{OverQuota, Share},
    upstream::{Failure, rpc::LinkContext},
    wire::RpcError,
};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(crate) struct RemoteClient {
    pub url: Url,
    headers: HeaderMap,
    client: Client,
    bearer: Option<Arc<BearerAuth>>,
    pub context: Arc<LinkContext>,
}

impl RemoteClient {
    pub(crate) async fn new(
        remote: &RemoteConnector,
        context: &Arc<LinkContext>,
    ) -> Result<Self, Failure> {
        let RemoteConnector { launch, bearer, clients } = remote;
        let (url, headers) = launch.request_parts().map_err(Failure::unreachable)?;
        let client = clients.get(&url, launch.proxy.as_deref()).await;
        let client = client.map_err(Failure::unreachable)?;
        // The builder turns a name and password in the URL into a header.
        let template = client.get(url).headers(headers).build();
        let template = template.map_err(|error| Failure::Unreachable(root_cause(error)))?;
        let (url, headers) = (template.url().clone(), template.headers().clone());
        Ok(Self { url, headers, client, bearer: bearer.clone(), context: context.clone() })
    }

    pub(crate) async fn send(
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

    pub(crate) fn failure(&self, error: reqwest::Error) -> Failure {
        let origin = self.url.origin().ascii_serialization();
        if error.is_connect() {
            Failure::Unreachable(format!("cannot connect to {origin}: {}", root_cause(error)))
        } else {
            Failure::Broken(format!("the connection to {origin} broke: {}", root_cause(error)))
        }
    }

    /// Reads the whole body, up to the message limit. The bytes count against `share` while they
    /// are read.
    pub(crate) async fn body(
        &self,
        mut response: Response,
        share: Option<&Share>,
    ) -> Result<Bytes, Failure> {
        let limit = self.context.message_limit();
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

    /// Converts a response with an unexpected status to a failure.
    pub(crate) fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        let detail = match status.as_u16() {
            300..=399 => "; put the address that it redirects to in `url`".into(),
            401 if self.bearer.is_some() => {
                "; check the credentials in its `headers`, or try `mcpbay login`".into()
            }
            // These hints are skipped if the request had only a login's token, or no credentials.
            // The body then gives the reason, if anything does.
            401 | 403 if self.bearer.is_none() || !self.headers.is_empty() => {
                "; check the credentials in its `headers`".into()
            }
            _ if body.is_empty() || body.trim_ascii_start().starts_with(b"<") => String::new(),
            _ => format!(": {}", self.context.secrets.excerpt(body, 200)),
        };
        Failure::Refused { status, detail }
    }
}

pub(crate) fn too_large(limit: bytesize::ByteSize) -> Failure {
    Failure::Broken(format!("its reply is unusable. {}", RpcError::too_large(limit).message()))
}

pub(crate) fn over_quota(error: OverQuota) -> Failure {
    Failure::Broken(format!("the call has run, but its reply was not taken. {error}"))
}
