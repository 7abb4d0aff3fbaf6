//! Keeping web pages out, but for those that are allowed. Under DNS rebinding a page's Host and
//! Origin agree with each other, so each is checked against what it may be.

use std::net::IpAddr;

use axum::{
    http::{
        HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, header, uri::Authority,
    },
    response::{IntoResponse, Response},
};

use super::{Endpoint, Refusal, operators, socket::NEEDS_TLS};
use crate::{config::Http, wire::RpcError};

/// What a reverse proxy or a tunnel adds.
const FORWARDED: [HeaderName; 3] = [
    header::FORWARDED,
    HeaderName::from_static("x-forwarded-for"),
    HeaderName::from_static("x-real-ip"),
];

/// Returns the origin of the page that is calling, if it is one of `allowed_origins`.
pub(super) fn check<B>(
    endpoint: &Endpoint,
    request: &Request<B>,
) -> Result<Option<HeaderValue>, Refusal> {
    let forbid =
        |why: &str| Err(Refusal::new(StatusCode::FORBIDDEN, RpcError::invalid_request(why)));
    if endpoint.gateway.draining.is_cancelled()
        && request.method() == Method::GET
        && request.uri().path() != operators::HEALTH
    {
        return Err(Refusal::stopping());
    }
    let (config, headers) = (endpoint.gateway.catalog.config(), request.headers());
    if !endpoint.socket.protects_tokens(&config.http) {
        return forbid(&format!("Nothing is served, because {NEEDS_TLS}"));
    }
    let host = || Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok();
    if !endpoint.auth.is_required(&config) {
        if !host().is_some_and(|host| is_loopback(&host)) {
            return forbid("The Host header must name localhost or a loopback address");
        }
        if FORWARDED.iter().any(|name| headers.contains_key(name)) {
            return forbid(
                "A gateway without users takes nothing from a proxy: run `mcpbay user add`",
            );
        }
    }
    match headers.get(header::ORIGIN) {
        None => Ok(None),
        Some(origin) if config.http.allowed_origins.iter().any(|allowed| *origin == allowed.0) => {
            Ok(Some(origin.clone()))
        }
        Some(origin) if is_own(origin, host(), endpoint, &config.http) => Ok(None),
        Some(_) => forbid("This Origin is not in http.allowed_origins"),
    }
}

fn is_own(origin: &HeaderValue, host: Option<Authority>, endpoint: &Endpoint, http: &Http) -> bool {
    let page = origin.to_str().ok().and_then(|origin| {
        origin.strip_prefix(endpoint.socket.scheme())?.strip_prefix("://")?.parse().ok()
    });
    let is_at_host = page.zip(host).is_some_and(|(page, host): (Authority, _)| {
        // Neither an address nor a name on our certificate can be pointed here by a stranger.
        page == host && (endpoint.socket.is_encrypted() || address(&host).is_some())
            || is_loopback(&page) && is_loopback(&host) && page.port() == host.port()
    });
    is_at_host || http.public_url.as_ref().is_some_and(|url| origin == url.origin())
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host == "127.0.0.1"
        || host.eq_ignore_ascii_case("localhost")
        || address(authority).is_some_and(|address| address.is_loopback())
}

fn address(authority: &Authority) -> Option<IpAddr> {
    authority.host().trim_matches(['[', ']']).parse().ok()
}

/// Any header may be sent, since the names of `Mcp-Param-*` come from the tools.
pub(super) fn preflight(request: &HeaderMap) -> Response {
    let terms = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let asked = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let allowed = asked.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    (StatusCode::NO_CONTENT, terms, allowed, ()).into_response()
}

/// Lets the page read the response. It is never allowed to send cookies.
pub(super) fn share(mut response: Response, origin: Option<HeaderValue>) -> Response {
    if let Some(origin) = origin {
        let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate");
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}
