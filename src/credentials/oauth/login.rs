//! A person's login, and its refresh by one gateway at a time.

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

/// A turn to refresh ends by itself, in case its gateway was killed. No request outlasts it.
const TURN: Duration = http::PATIENCE.saturating_add(Duration::from_secs(10));
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const EARLIEST_RENEWAL: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    /// The same through all refreshes, and for no other login.
    pub id: String,
    pub(super) client: Client,
    /// All that it was asked for or granted.
    pub(super) scopes: Vec<String>,
    /// `None` once the authorization server has ended the login.
    pub(super) tokens: Option<Tokens>,
    /// How often `tokens` has changed.
    pub(super) generation: u64,
    /// Until when some gateway has the turn to refresh it.
    pub(super) turn_ends: Option<Timestamp>,
}

impl VaultRecord for Login {
    const KIND: &'static str = "login";
}

/// The gateway as one authorization server knows it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub provider: AuthorizationMetadata,
    pub id: String,
    /// From dynamic registration. One from the config stays there, so that it can be replaced.
    pub secret: Option<String>,
    pub redirect_url: String,
    pub resource: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub response: OAuthTokenResponse,
    /// When they were asked for, which is no later than when their life began.
    pub asked: Timestamp,
}

impl Tokens {
    pub fn access(&self) -> &str {
        self.response.access_token().secret()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let refresh = self.response.refresh_token().map(|token| token.secret().as_str());
        [self.access()].into_iter().chain(refresh)
    }

    pub fn can_be_refreshed(&self) -> bool {
        self.response.refresh_token().is_some()
    }

    pub fn has_expired(&self) -> bool {
        self.has_lived(|life| life)
    }

    pub fn is_due(&self) -> bool {
        self.has_lived(|life| life - EARLIEST_RENEWAL.min(life / 4))
    }

    fn has_lived(&self, part: impl Fn(Duration) -> Duration) -> bool {
        let age = Duration::try_from(Timestamp::now().duration_since(self.asked));
        let life = self.response.expires_in().filter(|life| !life.is_zero());
        life.is_some_and(|life| age.unwrap_or_default() >= part(life))
    }
}

enum Turn {
    Ours(Login),
    Taken,
    /// Another gateway has just refreshed it.
    Needless(Login),
    Gone,
}

impl OAuthAccount {
    /// rmcp's client, set up as it was when the login began.
    pub(super) async fn manager_for(&self, client: &Client) -> Result<AuthorizationManager> {
        let mut config = OAuthClientConfig::new(&client.id, &client.redirect_url);
        config.client_secret = client.secret.clone().or(self.settings.client_secret.clone());
        self.secrets.client_secret.set(&config.client_secret);
        let mut manager = self.manager(Some(&client.resource)).await?;
        manager.set_metadata(client.provider.clone());
        manager.configure_client(config)?;
        Ok(manager)
    }

    /// The login with newer tokens, or with none if it is over. A refresh token may be good for
    /// one use only, so this takes a turn in the vault, and must not be cancelled.
    pub(super) async fn refresh(&self, ours: &Login) -> Result<Login> {
        let mut login = loop {
            let known = ours.clone();
            match self.keyring.vault.update(&self.slot, |held| take_turn(held, known)).await? {
                Turn::Ours(login) => break login,
                Turn::Taken => sleep(LOOK_AGAIN).await,
                Turn::Needless(login) => return Ok(login),
                Turn::Gone => return Ok(Login { tokens: None, ..ours.clone() }),
            }
        };
        let redeemed = self.redeem(&login).await.map(|tokens| {
            login.tokens = tokens;
            login.generation += 1;
        });
        login.turn_ends = None;

        let fresh = login.clone();
        // A logout or a new login in the meantime stands.
        let save = move |held: &mut Option<Login>| {
            if held
                .as_ref()
                .is_some_and(|it| it.id == fresh.id && it.generation <= fresh.generation)
            {
                *held = Some(fresh);
            }
        };
        if let Err(error) = self.keyring.vault.update(&self.slot, save).await {
            tracing::warn!("the refreshed login to `{}` is only in memory: {error:#}", self.server);
        }
        redeemed.map(|()| login)
    }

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

fn take_turn(held: &mut Option<Login>, ours: Login) -> Turn {
    let Some(held) = held.as_mut().filter(|held| held.id == ours.id) else { return Turn::Gone };
    let now = Timestamp::now();
    if held.generation > ours.generation && !held.tokens.as_ref().is_some_and(Tokens::is_due) {
        return Turn::Needless(held.clone());
    }
    // One that ends later than any turn could was taken before the clock was put back.
    if held.turn_ends.is_some_and(|end| now < end && end < now + 2 * TURN) {
        return Turn::Taken;
    }
    // The vault missed our last refresh, so its refresh token is spent.
    if held.generation < ours.generation {
        *held = ours;
    }
    held.turn_ends = Some(now + TURN);
    Turn::Ours(held.clone())
}
