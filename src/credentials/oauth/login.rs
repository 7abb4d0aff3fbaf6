//! A person's OAuth login, and its refresh. A lock in the vault lets only one gateway refresh a
//! login at a time.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use oauth2::TokenResponse;
use rmcp::transport::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, StoredCredentials,
    auth::{AuthorizationMetadata, OAuthClientConfig, OAuthTokenResponse},
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{OAuthAccount, http};
use crate::store::VaultRecord;

/// The refresh lock expires after this time, in case its gateway was killed. It is longer than any
/// request can take.
const LOCK_TIMEOUT: Duration = http::REQUEST_TIMEOUT.saturating_add(Duration::from_secs(10));
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A token is renewed this long before it expires, or in the last quarter of a shorter lifetime.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    /// A unique id, which stays the same across refreshes.
    pub id: String,
    pub(super) client: Client,
    /// All scopes that were requested or granted.
    pub(super) scopes: Vec<String>,
    /// `None` once the authorization server has ended the login.
    pub(super) tokens: Option<Tokens>,
    /// The number of times that `tokens` has changed.
    pub(super) generation: u64,
    /// When the refresh lock expires, if a gateway holds it. The name is the stored one.
    pub(super) turn_ends: Option<Timestamp>,
}

impl VaultRecord for Login {
    const KIND: &'static str = "login";
}

/// The gateway's client registration at one authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub provider: AuthorizationMetadata,
    pub id: String,
    /// The secret from dynamic registration. A configured secret is not copied here, so that it can
    /// be replaced in the config.
    pub secret: Option<String>,
    pub redirect_url: String,
    pub resource: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub response: OAuthTokenResponse,
    /// When the tokens were requested. Their lifetime began no earlier than this.
    pub asked: Timestamp,
}

impl Tokens {
    pub(crate) fn access(&self) -> &str {
        self.response.access_token().secret()
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let refresh = self.response.refresh_token().map(|token| token.secret().as_str());
        [self.access()].into_iter().chain(refresh)
    }

    pub(crate) fn can_be_refreshed(&self) -> bool {
        self.response.refresh_token().is_some()
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.is_older_than(|lifetime| lifetime)
    }

    pub(crate) fn needs_renewal(&self) -> bool {
        self.is_older_than(|lifetime| lifetime - RENEWAL_MARGIN.min(lifetime / 4))
    }

    fn is_older_than(&self, part: impl Fn(Duration) -> Duration) -> bool {
        let age = Duration::try_from(Timestamp::now().duration_since(self.asked));
        let lifetime = self.response.expires_in().filter(|lifetime| !lifetime.is_zero());
        lifetime.is_some_and(|lifetime| age.unwrap_or_default() >= part(lifetime))
    }
}

/// The outcome of an attempt to take the refresh lock.
enum LockOutcome {
    Acquired(Login),
    Busy,
    /// Another gateway has just refreshed the login.
    AlreadyRefreshed(Login),
    /// The login was removed or replaced.
    Gone,
}

impl OAuthAccount {
    /// Creates rmcp's OAuth client with the settings from when the login began.
    pub(super) async fn manager_for(&self, client: &Client) -> Result<AuthorizationManager> {
        let mut config = OAuthClientConfig::new(&client.id, &client.redirect_url);
        config.client_secret = client.secret.clone().or(self.settings.client_secret.clone());
        self.secrets.client_secret.set(&config.client_secret);
        let mut manager = self.manager(Some(&client.resource)).await?;
        manager.set_metadata(client.provider.clone());
        manager.configure_client(config)?;
        Ok(manager)
    }

    /// Returns the login with new tokens, or without tokens if the login has ended. A refresh token
    /// may be valid for one use only, so this takes the lock in the vault, and must not be
    /// cancelled.
    pub(super) async fn refresh(&self, ours: &Login) -> Result<Login> {
        let mut login = loop {
            let known = ours.clone();
            match self.keyring.vault.update(&self.slot, |stored| try_lock(stored, known)).await? {
                LockOutcome::Acquired(login) => break login,
                LockOutcome::Busy => sleep(LOCK_POLL_INTERVAL).await,
                LockOutcome::AlreadyRefreshed(login) => return Ok(login),
                LockOutcome::Gone => return Ok(Login { tokens: None, ..ours.clone() }),
            }
        };
        let redeemed = self.redeem(&login).await.map(|tokens| {
            login.tokens = tokens;
            login.generation += 1;
        });
        login.turn_ends = None;

        let fresh = login.clone();
        // Do not overwrite a logout or a new login that happened in the meantime.
        let save = move |stored: &mut Option<Login>| {
            let is_older = |it: &Login| it.id == fresh.id && it.generation <= fresh.generation;
            if stored.as_ref().is_some_and(is_older) {
                *stored = Some(fresh);
            }
        };
        if let Err(error) = self.keyring.vault.update(&self.slot, save).await {
            tracing::warn!("the refreshed login to `{}` is only in memory: {error:#}", self.server);
        }
        redeemed.map(|()| login)
    }

    /// Exchanges the refresh token. Returns `None` if the authorization server has ended the login.
    async fn redeem(&self, Login { client, tokens, scopes, .. }: &Login) -> Result<Option<Tokens>> {
        let response = tokens.as_ref().map(|tokens| tokens.response.clone());
        self.secrets.tokens.set(tokens.iter().flat_map(Tokens::secrets));
        let AuthorizationMetadata { issuer, token_endpoint, .. } = client.provider.clone();
        let credentials = StoredCredentials::new(client.id.clone(), response, scopes.clone(), None);
        let store = InMemoryCredentialStore::new();
        store.save(credentials.with_issuer(issuer.or(Some(token_endpoint)))).await?;
        let mut manager = self.manager_for(client).await?;
        manager.set_credential_store(store);

        let asked = Timestamp::now();
        match manager.refresh_token().await {
            Ok(response) => Ok(Some(Tokens { response, asked })),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn try_lock(stored: &mut Option<Login>, ours: Login) -> LockOutcome {
    let Some(stored) = stored.as_mut().filter(|stored| stored.id == ours.id) else {
        return LockOutcome::Gone;
    };
    let now = Timestamp::now();
    if stored.generation > ours.generation
        && !stored.tokens.as_ref().is_some_and(Tokens::needs_renewal)
    {
        return LockOutcome::AlreadyRefreshed(stored.clone());
    }
    // A lock that expires too far in the future was taken before the clock was set back.
    if stored.turn_ends.is_some_and(|end| now < end && end < now + 2 * LOCK_TIMEOUT) {
        return LockOutcome::Busy;
    }
    // Our last refresh was not saved, so the refresh token in the vault is already used.
    if stored.generation < ours.generation {
        *stored = ours;
    }
    stored.turn_ends = Some(now + LOCK_TIMEOUT);
    LockOutcome::Acquired(stored.clone())
}
