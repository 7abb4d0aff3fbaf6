//! Telling a client why it is not let in, and where to get a token (RFC 6750 and RFC 9728).

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header, request::Parts, uri::Authority},
};
use serde_json::{Value, json};

use crate::{
    endpoint::http::{Endpoint, METADATA, Refusal},
    wire::RpcError,
};

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("This gateway needs a token, in the header Authorization: Bearer TOKEN")]
    NoToken,
    /// The text goes into a header, so it is never the caller's own.
    #[error("{0}")]
    BadToken(&'static str),
    #[error("The token lacks a scope that this gateway requires")]
    MissingScope,
    #[error("You have no profile on this gateway; ask its administrator")]
    NoProfile,
    /// What is hidden must look like what does not exist.
    #[error("No such profile is served here")]
    UnknownProfile,
    #[error("Your access was changed while this request was served")]
    Changed,
    #[error("The keys of the identity provider cannot be fetched; try again later")]
    ProviderDown,
}

impl Denial {
    pub(super) const UNKNOWN_TOKEN: Self = Self::BadToken("The token is not known here");
    pub const EXPIRED: Self = Self::BadToken("The token has expired");

    pub(super) fn challenge(self, endpoint: &Endpoint, request: Option<&Parts>) -> Refusal {
        let refuse = |status| Refusal::new(status, RpcError::invalid_request(&self));
        let (status, error) = match self {
            Self::NoToken => (StatusCode::UNAUTHORIZED, None),
            Self::BadToken(_) => (StatusCode::UNAUTHORIZED, Some("invalid_token")),
            Self::MissingScope => (StatusCode::FORBIDDEN, Some("insufficient_scope")),
            Self::NoProfile | Self::Changed => return refuse(StatusCode::FORBIDDEN),
            Self::UnknownProfile => return refuse(StatusCode::NOT_FOUND),
            // Not 503, which tells a balancer to turn away from this replica.
            Self::ProviderDown => return refuse(StatusCode::BAD_GATEWAY),
        };
        let mut challenge = r#"Bearer realm="mcpbay""#.to_owned();
        if let Some(error) = error {
            challenge += &format!(r#", error="{error}", error_description="{self}""#);
        }
        if let Some(oidc) = &endpoint.gateway.catalog.config().oidc {
            if let Some(request) = request
                && let Some(base) = base_url(endpoint, request)
            {
                let path = request.uri.path().replace('"', "%22").replace('\\', "%5C");
                challenge += &format!(r#", resource_metadata="{base}{METADATA}{path}""#);
            }
            if !oidc.scopes.is_empty() {
                challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
            }
        }
        refuse(status).with_challenge(challenge)
    }
}

/// It is the same for any profile's name, and so gives none away.
pub async fn metadata(
    State(endpoint): State<Arc<Endpoint>>,
    request: Parts,
) -> Result<Json<Value>, StatusCode> {
    let config = endpoint.gateway.catalog.config();
    let oidc = config.oidc.as_ref().ok_or(StatusCode::NOT_FOUND)?;
    let base = base_url(&endpoint, &request).ok_or(StatusCode::BAD_REQUEST)?;
    let path = request.uri.path().strip_prefix(METADATA).filter(|path| !path.is_empty());
    let mut metadata = json!({
        "resource": format!("{base}{}", path.unwrap_or("/mcp")),
        "resource_name": "mcpbay",
        "authorization_servers": [oidc.provider.issuer.written],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        metadata["scopes_supported"] = json!(oidc.scopes);
    }
    Ok(Json(metadata))
}

/// The Host header is only ever told back to its sender. No token is judged by it.
fn base_url(endpoint: &Endpoint, request: &Parts) -> Option<String> {
    if let Some(url) = &endpoint.gateway.catalog.config().http.public_url {
        return Some(url.base().to_owned());
    }
    let host = Authority::try_from(request.headers.get(header::HOST)?.as_bytes()).ok()?;
    Some(format!("{}://{host}", endpoint.socket.scheme()))
}
