//! The authorization challenges that a server sends when it refuses a request.

use axum::http::{StatusCode, header};
use indexmap::IndexSet;
use reqwest::Response;
use rmcp::transport::WWWAuthenticateParams;
use serde::{Deserialize, Serialize};

use crate::store::VaultRecord;

const MAX_SCOPES: usize = 100;

/// A 401 or 403 response that another token might fix. The request did not run.
#[derive(Clone, PartialEq)]
pub(super) struct Challenge {
    pub status: StatusCode,
    /// The `WWW-Authenticate` header, if it names the Bearer scheme.
    pub header: Option<String>,
    pub scopes: Vec<String>,
}

impl Challenge {
    pub(crate) fn of(response: &Response) -> Option<Self> {
        let status = response.status();
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return None;
        }
        let offers = response.headers().get_all(header::WWW_AUTHENTICATE);
        let mut offers = offers.iter().filter_map(|offer| offer.to_str().ok());
        let header = offers.find(|offer| offer.to_ascii_lowercase().contains("bearer"));
        let params = WWWAuthenticateParams::parse(header.unwrap_or_default(), response.url());
        let scopes = params.scope.iter().flat_map(|scope| scope.split_whitespace());
        (status == StatusCode::UNAUTHORIZED || params.is_insufficient_scope()).then(|| Self {
            status,
            header: header.map(String::from),
            scopes: scopes.map(String::from).collect(),
        })
    }

    /// Whether the token is valid but lacks a scope.
    pub(crate) fn lacks_scope(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }
}

/// The challenges that the next token must meet. Some arrive only during a call, so the gateway
/// stores them in the vault for the next login.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Requirements {
    pub challenge: Option<String>,
    pub scopes: IndexSet<String>,
}

impl VaultRecord for Requirements {
    const KIND: &'static str = "demand";
}

impl Requirements {
    pub(crate) fn add(&mut self, Challenge { header, scopes, .. }: Challenge) {
        self.challenge = header.or(self.challenge.take());
        self.scopes.extend(scopes);
        self.scopes.truncate(MAX_SCOPES);
    }
}
