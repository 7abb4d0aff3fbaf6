//! Keeping web pages out. Under DNS rebinding a page's Host and Origin agree with each other, so
//! each is checked against what it may be.

use std::net::IpAddr;

use axum::http::{Request, StatusCode, header, uri::Authority};

use super::{Endpoint, Refusal};
use crate::wire::RpcError;

pub(super) fn check<B>(endpoint: &Endpoint, request: &Request<B>) -> Result<(), Refusal> {
    let forbid = |why| Err(Refusal::new(StatusCode::FORBIDDEN, RpcError::invalid_request(why)));
    if endpoint.gateway.draining.is_cancelled() && request.method() == "GET" {
        return Err(Refusal::stopping());
    }
    let host = request.headers().get(header::HOST).and_then(|host| loopback(host.as_bytes()));
    let Some(host) = host else {
        return forbid("The Host header must name localhost or a loopback address");
    };
    let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(()) };

    let own = origin.as_bytes().strip_prefix(b"http://").and_then(loopback);
    let config = endpoint.gateway.catalog.config();
    if own.is_some_and(|own| own.port() == host.port())
        || config.http.allowed_origins.iter().any(|allowed| *origin == allowed.0)
    {
        return Ok(());
    }
    forbid("This Origin is not in http.allowed_origins")
}

fn loopback(authority: &[u8]) -> Option<Authority> {
    Authority::try_from(authority).ok().filter(|authority| {
        let host = authority.host();
        let is_loopback_address = || {
            host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
        };
        host == "127.0.0.1" || host.eq_ignore_ascii_case("localhost") || is_loopback_address()
    })
}
