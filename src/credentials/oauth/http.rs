//! rmcp's OAuth requests, sent the way that the server's own requests go.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, Response, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{Body, Request, redirect};
use rmcp::transport::{
    OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRedirectPolicy,
    OAuthHttpRequest,
};
use url::{Url, form_urlencoded};

use super::{
    OAuthAccount,
    addresses::{self, AddressFilter},
};
use crate::http_client::{ClientOptions, is_event_stream, root_cause};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 1024 * 1024;

pub(super) struct OAuthHttp {
    account: OAuthAccount,
    resource: Option<String>,
}

impl OAuthHttp {
    pub fn new(account: &OAuthAccount, resource: Option<&str>) -> Self {
        Self { account: account.clone(), resource: resource.map(String::from) }
    }

    async fn deliver(
        &self,
        OAuthHttpRequest { mut request, redirect_policy, .. }: OAuthHttpRequest,
    ) -> Result<Response<Vec<u8>>, OAuthHttpClientError> {
        if let Some(resource) = self.resource.as_ref().filter(|_| request.method() == Method::POST)
        {
            *request.body_mut() = with_resource(request.body(), resource);
        }
        let mut request = Request::try_from(request).map_err(root_cause)?;
        let OAuthAccount { url: server, headers, proxy, settings, .. } = &self.account;
        let url = request.url().clone();
        addresses::check_scheme(server, &url)?;
        if url.origin() == server.origin() {
            for (name, value) in headers.iter().filter(|it| it.0 != header::CONTENT_TYPE) {
                request.headers_mut().entry(name).or_insert_with(|| value.clone());
            }
        }

        let issuer = settings.issuer.as_deref().map(Url::parse).transpose()?;
        let addresses = AddressFilter::new(server, issuer, &url).await?;
        let mut builder =
            ClientOptions::for_url(&url, proxy.as_deref()).builder().map_err(root_cause)?;
        if redirect_policy == OAuthHttpRedirectPolicy::Stop {
            builder = builder.redirect(redirect::Policy::none());
        }
        let builder = builder.dns_resolver(Arc::new(addresses));
        let client = tokio::task::spawn_blocking(|| builder.build()).await?.map_err(root_cause)?;

        let origin = url.origin().ascii_serialization();
        let unreachable = |error| format!("cannot reach {origin}: {}", root_cause(error));
        let response = client.execute(request).await.map_err(unreachable)?;
        // Discovery knocks at the server itself, which may answer with a stream that never ends.
        if is_event_stream(&response) {
            return Ok(Response::default());
        }
        let (head, body) = Response::<Body>::from(response).into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    }
}

impl OAuthHttpClient for OAuthHttp {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async {
            let delivered = tokio::time::timeout(PATIENCE, self.deliver(request)).await;
            delivered.map_err(|_| format!("there was no answer in {PATIENCE:?}"))?
        })
    }
}

/// rmcp learns the resource only by discovery, and cannot be told it. A token request must name
/// the one that was authorized, to the letter.
fn with_resource(form: &[u8], resource: &str) -> Vec<u8> {
    let others = form_urlencoded::parse(form).filter(|(key, _)| key != "resource");
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(others).append_pair("resource", resource).finish().into()
}
