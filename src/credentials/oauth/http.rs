//! Sends rmcp's OAuth requests with the same proxy settings as the requests to the server itself.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, Response, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{Body, Request, redirect};
use rmcp::transport::{
    AuthorizationManager, OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture,
    OAuthHttpRedirectPolicy, OAuthHttpRequest,
};
use url::{Url, form_urlencoded};

use super::{
    OAuthAccount,
    addresses::{self, AddressFilter},
};
use crate::http_client::{ClientOptions, is_event_stream, root_cause};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1024 * 1024;

struct OAuthHttp {
    account: OAuthAccount,
    resource: Option<String>,
}

impl OAuthAccount {
    /// Creates rmcp's OAuth client. If `resource` is given, token requests name exactly that
    /// resource.
    pub(super) async fn manager(
        &self,
        resource: Option<&str>,
    ) -> anyhow::Result<AuthorizationManager> {
        let http =
            Arc::new(OAuthHttp { account: self.clone(), resource: resource.map(String::from) });
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.url.clone(), http).await?;
        if let Some(issuer) = &self.settings.issuer {
            manager.set_expected_issuer(issuer)?;
        }
        Ok(manager)
    }
}

impl OAuthHttp {
    async fn send(
        &self,
        OAuthHttpRequest { mut request, redirect_policy, .. }: OAuthHttpRequest,
    ) -> Result<Response<Vec<u8>>, OAuthHttpClientError> {
        if request.method() == Method::POST
            && let Some(resource) = &self.resource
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
        // Discovery also requests the server's own URL, which may answer with an endless stream.
        if is_event_stream(&response) {
            return Ok(Response::default());
        }
        let (head, body) = Response::<Body>::from(response).into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    }
}

impl OAuthHttpClient for OAuthHttp {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async {
            let response = tokio::time::timeout(REQUEST_TIMEOUT, self.send(request)).await;
            response.map_err(|_| format!("there was no answer in {REQUEST_TIMEOUT:?}"))?
        })
    }
}

/// Replaces the `resource` in a token request's form. The request must name exactly the resource
/// that was authorized, but rmcp learns it only by discovery and has no setter for it.
fn with_resource(form: &[u8], resource: &str) -> Vec<u8> {
    let others = form_urlencoded::parse(form).filter(|(key, _)| key != "resource");
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(others).append_pair("resource", resource).finish().into()
}
