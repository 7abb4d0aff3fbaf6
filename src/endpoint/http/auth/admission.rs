//! Letting a request in, and putting it out again once its caller has lost the right to it.

use std::{future::pending, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequestParts, Path},
    http::{header, request::Parts},
    response::Response,
};
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use super::{Credential, Denial, bearer_token};
use crate::{
    audit::Source,
    endpoint::http::{Endpoint, Refusal, connections::Registration},
    gateway::Access,
};

/// A timer stands still while the machine sleeps, so the clock is read this often.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The share that refused requests count against. No user has this name.
const STRANGERS: &str = "";

/// An access, and what it rests on.
#[derive(Clone)]
pub struct Pass {
    pub access: Access,
    credential: Credential,
    asked: Option<Arc<str>>,
}

pub struct Admission {
    pub pass: Pass,
    pub endpoint: Arc<Endpoint>,
    reloads: watch::Receiver<()>,
}

/// Marks the response to a request that has no end of its own.
#[derive(Clone)]
struct Standing;

impl Pass {
    /// Its expiry, if the config in force still grants the same access.
    pub fn review(&self, endpoint: &Endpoint) -> Result<Option<Timestamp>, Denial> {
        let config = endpoint.gateway.catalog.config();
        let member = endpoint.auth.member(&self.credential, &config)?;
        let expires = member.expires;
        let is_same = member.access(self.asked.as_deref(), &config)? == self.access;
        is_same.then_some(expires).ok_or(Denial::Changed)
    }
}

impl FromRequestParts<Arc<Endpoint>> for Admission {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        endpoint: &Arc<Endpoint>,
    ) -> Result<Self, Refusal> {
        // Before the config is read, so that no reload can fall in between.
        let reloads = endpoint.gateway.reloads.subscribe();
        let mut user = None;
        match admit(parts, endpoint, &mut user).await {
            Ok(pass) => {
                if let Some(connection) = parts.extensions.get::<Arc<Registration>>() {
                    connection.assign_to(&pass.access.user.name);
                }
                Ok(Self { pass, endpoint: endpoint.clone(), reloads })
            }
            Err(denial) => {
                // Every OAuth client begins by asking without a token.
                if !matches!(denial, Denial::NoToken) {
                    let peer = parts.extensions.get().map(SocketAddr::ip);
                    let address = peer.map(|peer| peer.to_string()).unwrap_or_default();
                    let detail = format!("{denial} (from {address})");
                    let source = user.map_or(Source::peer(peer), Source::User);
                    endpoint.gateway.journal.event_from(&source, "login_refused", &detail);
                }
                endpoint.gateway.quota.share(&STRANGERS.into()).pace_refusal().await;
                Err(denial.challenge(endpoint, Some(parts)))
            }
        }
    }
}

/// Sets `user` as soon as it is known.
async fn admit(
    parts: &mut Parts,
    endpoint: &Endpoint,
    user: &mut Option<Arc<str>>,
) -> Result<Pass, Denial> {
    let (auth, config) = (&endpoint.auth, endpoint.gateway.catalog.config());
    let token = if auth.is_required(&config) { bearer_token(&parts.headers)? } else { None };
    let credential = match token {
        Some(token) => auth.credential(token, &config).await?,
        None => Credential::None,
    };
    // The provider may have taken its time.
    let config = endpoint.gateway.catalog.config();
    let member = auth.member(&credential, &config)?;
    *user = Some(member.user.name.clone());
    if member.has_expired() {
        return Err(Denial::EXPIRED);
    }
    let in_path = Option::<Path<Arc<str>>>::from_request_parts(parts, &()).await;
    let asked = match (&endpoint.profile, in_path.map_err(|_| Denial::UnknownProfile)?) {
        (Some(only), Some(Path(asked))) if *only != asked => return Err(Denial::UnknownProfile),
        (only, asked) => only.clone().or(asked.map(|asked| asked.0)),
    };
    Ok(Pass { access: member.access(asked.as_deref(), &config)?, credential, asked })
}

impl Admission {
    /// Has a stream end when the token expires. A call is left to finish instead, since it may have
    /// had its effect, and a provider's tokens last only minutes.
    pub fn standing(mut response: Response) -> Response {
        response.extensions_mut().insert(Standing);
        response
    }

    /// Serves a request for as long as the access lasts.
    pub async fn oversee(
        &self,
        serving: impl Future<Output = Result<Response, Refusal>>,
    ) -> Result<Response, Refusal> {
        let revocation = async {
            let mut reloads = self.reloads.clone();
            loop {
                let _ = reloads.changed().await;
                if let Err(denial) = self.pass.review(&self.endpoint) {
                    return denial.challenge(&self.endpoint, None);
                }
            }
        };
        tokio::select! {
            biased;
            response = serving => Ok(self.limit(response?)),
            refusal = revocation => Err(refusal),
        }
    }

    /// Ends a stream when the access does.
    pub fn limit(&self, response: Response) -> Response {
        let kind = response.headers().get(header::CONTENT_TYPE);
        if kind.is_none_or(|kind| kind != "text/event-stream") {
            return response;
        }
        let is_standing = response.extensions().get::<Standing>().is_some();
        let (pass, endpoint) = (self.pass.clone(), self.endpoint.clone());
        let mut reloads = self.reloads.clone();
        let lapse = async move {
            while let Ok(expires) = pass.review(&endpoint) {
                tokio::select! {
                    _ = reloads.changed() => {}
                    () = arrival(expires), if is_standing => break,
                }
            }
        };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(lapse)))
    }
}

async fn arrival(moment: Option<Timestamp>) {
    let Some(moment) = moment else { return pending().await };
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(moment)) {
        sleep(left.min(LONGEST_WAIT)).await;
    }
}
