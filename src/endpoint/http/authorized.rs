//! Authorizes a request, and ends it if its caller loses access while it runs.

use std::{future::pending, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequestParts, Path},
    http::{HeaderMap, header, request::Parts},
    response::Response,
};
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use super::{Endpoint, HttpResult, Rejection, challenge, connections::Registration};
use crate::{
    audit::Source,
    endpoint::auth::{AuthError, Credential},
    identity::Access,
};

/// How often a token's expiry is compared with the wall clock. A timer alone is not enough,
/// because it stops while the machine sleeps.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The name of the quota share that rejected requests count against. No user has this name.
const UNAUTHENTICATED: &str = "";

/// A caller's access, with the inputs that are needed to check it again after a reload.
#[derive(Clone)]
pub(crate) struct Grant {
    pub access: Access,
    credential: Credential,
    requested_profile: Option<Arc<str>>,
}

/// The extractor that authenticates a request and selects its profile.
pub(crate) struct Authorized {
    pub grant: Grant,
    pub endpoint: Arc<Endpoint>,
    reloads: watch::Receiver<()>,
}

/// Marks a stream that does not end by itself, such as a subscription.
#[derive(Clone)]
struct LongLived;

impl Grant {
    /// Checks that the config in force still grants the same access, and returns when it expires.
    pub(crate) fn revalidate(&self, endpoint: &Endpoint) -> Result<Option<Timestamp>, AuthError> {
        let config = endpoint.gateway.config.get();
        let member = endpoint.auth.member(&self.credential, &config)?;
        let expires = member.expires;
        let is_same = member.access(self.requested_profile.as_deref(), &config)? == self.access;
        is_same.then_some(expires).ok_or(AuthError::Changed)
    }
}

impl FromRequestParts<Arc<Endpoint>> for Authorized {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, endpoint: &Arc<Endpoint>) -> HttpResult<Self> {
        // Subscribe before the config is read, so that no reload is missed.
        let reloads = endpoint.gateway.config.subscribe();
        let mut user = None;
        match authorize(parts, endpoint, &mut user).await {
            Ok(grant) => {
                if let Some(connection) = parts.extensions.get::<Arc<Registration>>() {
                    connection.assign_to(&grant.access.user.name);
                }
                Ok(Self { grant, endpoint: endpoint.clone(), reloads })
            }
            Err(error) => {
                // Every OAuth client begins with a request without a token, so that is not logged.
                if !matches!(error, AuthError::NoToken) {
                    let peer = parts.extensions.get().map(SocketAddr::ip);
                    let address = peer.map(|peer| peer.to_string()).unwrap_or_default();
                    let detail = format!("{error} (from {address})");
                    let source = user.map_or(Source::peer(peer), Source::User);
                    endpoint.gateway.journal.event_from(&source, "login_refused", &detail);
                }
                endpoint.gateway.quota.share(&UNAUTHENTICATED.into()).pace_refusal().await;
                Err(challenge::reject(error, endpoint, Some(parts)))
            }
        }
    }
}

/// Finds the access that a request's token and path give. Sets `user` as soon as it is known, so
/// that a rejection can be logged under that name.
async fn authorize(
    parts: &mut Parts,
    endpoint: &Endpoint,
    user: &mut Option<Arc<str>>,
) -> Result<Grant, AuthError> {
    let (auth, config) = (&endpoint.auth, endpoint.gateway.config.get());
    let token = if auth.is_required(&config) { bearer_token(&parts.headers)? } else { None };
    let credential = match token {
        Some(token) => auth.credential(token, &config).await?,
        None => Credential::None,
    };
    // The config may have been reloaded while the provider's keys were fetched.
    let config = endpoint.gateway.config.get();
    let member = auth.member(&credential, &config)?;
    *user = Some(member.user.name.clone());
    if member.has_expired() {
        return Err(AuthError::EXPIRED);
    }
    let in_path = Option::<Path<Arc<str>>>::from_request_parts(parts, &()).await;
    let in_path = in_path.map_err(|_| AuthError::UnknownProfile)?.map(|path| path.0);
    let requested_profile = match (&endpoint.profile, in_path) {
        (Some(only), Some(named)) if *only != named => return Err(AuthError::UnknownProfile),
        (only, named) => only.clone().or(named),
    };
    let access = member.access(requested_profile.as_deref(), &config)?;
    Ok(Grant { access, credential, requested_profile })
}

/// Reads the token from the `Authorization` header. A token in the URL is never accepted, because
/// URLs end up in logs.
fn bearer_token(headers: &HeaderMap) -> Result<Option<&str>, AuthError> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let words = value.to_str().ok().and_then(|value| value.split_once(' '));
    match words.filter(|_| values.next().is_none()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim())),
        _ => Err(AuthError::BadToken("Send one header, Authorization: Bearer TOKEN")),
    }
}

impl Authorized {
    /// Marks a stream that must end when the token expires. A call is allowed to finish instead,
    /// because it may already have had its effect, and a provider's tokens last only minutes.
    pub(crate) fn long_lived(mut response: Response) -> Response {
        response.extensions_mut().insert(LongLived);
        response
    }

    /// Runs `serving`, and cancels it if a reload revokes or changes the caller's access.
    pub(crate) async fn until_revoked(
        &self,
        serving: impl Future<Output = HttpResult>,
    ) -> HttpResult {
        let revocation = async {
            let mut reloads = self.reloads.clone();
            loop {
                let _ = reloads.changed().await;
                if let Err(error) = self.grant.revalidate(&self.endpoint) {
                    return challenge::reject(error, &self.endpoint, None);
                }
            }
        };
        tokio::select! {
            biased;
            response = serving => Ok(self.end_stream_with_access(response?)),
            rejection = revocation => Err(rejection),
        }
    }

    /// Makes an event stream end when the caller's access ends. Other responses are not changed.
    pub(crate) fn end_stream_with_access(&self, response: Response) -> Response {
        let content_type = response.headers().get(header::CONTENT_TYPE);
        if content_type.is_none_or(|content_type| content_type != "text/event-stream") {
            return response;
        }
        let is_long_lived = response.extensions().get::<LongLived>().is_some();
        let (grant, endpoint) = (self.grant.clone(), self.endpoint.clone());
        let mut reloads = self.reloads.clone();
        let access_ended = async move {
            while let Ok(expires) = grant.revalidate(&endpoint) {
                tokio::select! {
                    _ = reloads.changed() => {}
                    () = sleep_until_expiry(expires), if is_long_lived => break,
                }
            }
        };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(access_ended)))
    }
}

/// Sleeps until the wall clock reaches `expires`, or forever if there is no expiry.
async fn sleep_until_expiry(expires: Option<Timestamp>) {
    let Some(expires) = expires else { return pending().await };
    while let Ok(remaining) = Duration::try_from(Timestamp::now().duration_until(expires)) {
        sleep(remaining.min(CLOCK_CHECK_INTERVAL)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn expiry_follows_the_wall_clock_and_not_the_timer() {
        let day = Duration::from_secs(24 * 3600);
        let ends = async |expires| timeout(2 * day, sleep_until_expiry(expires)).await.is_ok();
        assert!(ends(Some(Timestamp::now() - day)).await);
        assert!(!ends(Some(Timestamp::now() + day)).await);
        assert!(!ends(None).await);
    }
}
