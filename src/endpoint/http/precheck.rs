//! The checks that every request passes before routing, and CORS.
//!
//! Web pages are rejected unless their origin is allowed. Under DNS rebinding, a page's `Host` and
//! `Origin` headers agree with each other, so it is not enough to compare the two.

use std::net::IpAddr;

use axum::{
    http::{
        HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, header, uri::Authority,
    },
    response::{IntoResponse, Response},
};

use super::{Endpoint, HttpResult, Rejection, Socket, monitoring, socket::NEEDS_TLS};

/// The headers that a reverse proxy or a tunnel adds.
const PROXY_HEADERS: [HeaderName; 3] = [
    header::FORWARDED,
    HeaderName::from_static("x-forwarded-for"),
    HeaderName::from_static("x-real-ip"),
];

/// Checks for draining, a missing TLS layer, and the `Host` and `Origin` headers. Returns the
/// origin if it is in `http.allowed_origins`, since the response then needs CORS headers.
pub(super) fn check<B>(
    endpoint: &Endpoint,
    request: &Request<B>,
) -> HttpResult<Option<HeaderValue>> {
    let forbid = |reason: &str| Err(Rejection::invalid(StatusCode::FORBIDDEN, reason));
    if endpoint.gateway.draining.is_cancelled()
        && request.method() == Method::GET
        && request.uri().path() != monitoring::HEALTH_PATH
    {
        return Err(Rejection::stopping());
    }
    let (config, headers) = (endpoint.gateway.config.get(), request.headers());
    if !endpoint.socket.protects_tokens(&config.http) {
        return forbid(&format!("Nothing is served, because {NEEDS_TLS}"));
    }
    let host = || Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok();
    if !endpoint.auth.is_required(&config) {
        if !host().is_some_and(|host| is_loopback(&host)) {
            return forbid("The Host header must name localhost or a loopback address");
        }
        if PROXY_HEADERS.iter().any(|name| headers.contains_key(name)) {
            return forbid(
                "A gateway without users takes nothing from a proxy: run `mcpbay user add`",
            );
        }
    }
    let public_url = config.http.public_url.as_ref();
    match headers.get(header::ORIGIN) {
        None => Ok(None),
        Some(origin) if config.http.allowed_origins.iter().any(|allowed| *origin == allowed.0) => {
            Ok(Some(origin.clone()))
        }
        Some(origin) if public_url.is_some_and(|url| origin == url.origin()) => Ok(None),
        Some(origin) if is_same_origin(origin, host(), &endpoint.socket) => Ok(None),
        Some(_) => forbid("This Origin is not in http.allowed_origins"),
    }
}

/// Whether the origin is the gateway itself, as it is for the console's pages.
fn is_same_origin(origin: &HeaderValue, host: Option<Authority>, socket: &Socket) -> bool {
    let rest = origin.to_str().ok().and_then(|origin| origin.strip_prefix(socket.scheme()));
    let page = rest.and_then(|rest| rest.strip_prefix("://")?.parse().ok());
    page.zip(host).is_some_and(|(page, host): (Authority, _)| {
        // An attacker cannot rebind an IP address, or a name that is on our certificate.
        page == host && (socket.is_encrypted() || ip_address(&host).is_some())
            || is_loopback(&page) && is_loopback(&host) && page.port() == host.port()
    })
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host == "127.0.0.1"
        || host.eq_ignore_ascii_case("localhost")
        || ip_address(authority).is_some_and(|address| address.is_loopback())
}

fn ip_address(authority: &Authority) -> Option<IpAddr> {
    authority.host().trim_matches(['[', ']']).parse().ok()
}

/// Answers a CORS preflight request. Every header is allowed, because the tools choose the names
/// of the `Mcp-Param-*` headers.
pub(super) fn preflight(request: &HeaderMap) -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let requested = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let allowed = requested.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    (StatusCode::NO_CONTENT, headers, allowed, ()).into_response()
}

/// Allows the page at `origin` to read the response. The page is never allowed to send cookies.
pub(super) fn add_cors_headers(mut response: Response, origin: Option<HeaderValue>) -> Response {
    if let Some(origin) = origin {
        let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate");
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}
