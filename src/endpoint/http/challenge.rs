//! Tells a client why it was denied access, and where to get a token (RFC 6750 and RFC 9728).

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header, request::Parts, uri::Authority},
};
use serde_json::{Value, json};

use super::{Endpoint, METADATA_PATH, Rejection};
use crate::endpoint::auth::AuthError;

/// Builds the rejection for an error. It has a `WWW-Authenticate` challenge if the token is
/// missing or invalid, or lacks a scope.
pub(super) fn reject(error: AuthError, endpoint: &Endpoint, request: Option<&Parts>) -> Rejection {
    let rejection = |status| Rejection::invalid(status, &error);
    let (status, code) = match error {
        AuthError::NoToken => (StatusCode::UNAUTHORIZED, None),
        AuthError::BadToken(_) => (StatusCode::UNAUTHORIZED, Some("invalid_token")),
        AuthError::MissingScope => (StatusCode::FORBIDDEN, Some("insufficient_scope")),
        AuthError::NoProfile | AuthError::Changed => return rejection(StatusCode::FORBIDDEN),
        AuthError::UnknownProfile => return rejection(StatusCode::NOT_FOUND),
        // A 503 would make a load balancer stop using this replica.
        AuthError::ProviderDown => return rejection(StatusCode::BAD_GATEWAY),
    };
    let mut challenge = r#"Bearer realm="mcpbay""#.to_owned();
    if let Some(code) = code {
        challenge += &format!(r#", error="{code}", error_description="{error}""#);
    }
    if let Some(oidc) = &endpoint.gateway.config.get().oidc {
        if let Some(request) = request
            && let Some(base) = base_url(endpoint, request)
        {
            let path = request.uri.path().replace('"', "%22").replace('\\', "%5C");
            challenge += &format!(r#", resource_metadata="{base}{METADATA_PATH}{path}""#);
        }
        if !oidc.scopes.is_empty() {
            challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
        }
    }
    rejection(status).with_challenge(challenge)
}

/// Serves the protected resource metadata. The profile in the path is not checked, so the response
/// does not reveal which profiles exist.
pub(crate) async fn metadata(
    State(endpoint): State<Arc<Endpoint>>,
    request: Parts,
) -> Result<Json<Value>, StatusCode> {
    let config = endpoint.gateway.config.get();
    let oidc = config.oidc.as_ref().ok_or(StatusCode::NOT_FOUND)?;
    let base = base_url(&endpoint, &request).ok_or(StatusCode::BAD_REQUEST)?;
    let path = request.uri.path().strip_prefix(METADATA_PATH).filter(|path| !path.is_empty());
    let mut metadata = json!({
        "resource": format!("{base}{}", path.unwrap_or("/mcp")),
        "resource_name": "mcpbay",
        "authorization_servers": [oidc.provider.issuer.as_written],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        metadata["scopes_supported"] = json!(oidc.scopes);
    }
    Ok(Json(metadata))
}

/// Returns `http.public_url`, or else a URL made from the `Host` header. That header is only sent
/// back to its sender, and is never used to validate a token.
fn base_url(endpoint: &Endpoint, request: &Parts) -> Option<String> {
    if let Some(url) = &endpoint.gateway.config.get().http.public_url {
        return Some(url.base().to_owned());
    }
    let host = Authority::try_from(request.headers.get(header::HOST)?.as_bytes()).ok()?;
    Some(format!("{}://{host}", endpoint.socket.scheme()))
}
