//! The authorization code flow. One step runs before the user opens the browser and one after it.
//! The state between the steps is kept in the vault.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexSet;
use jiff::Timestamp;
use rmcp::transport::{
    AuthorizationManager, InMemoryStateStore, StateStore, StoredAuthorizationState,
    auth::{AuthorizationMetadata, OAuthClientConfig},
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Login, OAuthAccount, addresses,
    challenge::Requirements,
    login::{Client, Tokens},
};
use crate::{
    config::Config,
    credentials::Keyring,
    store::{Slot, VaultRecord},
};

/// A login in progress. It is stored under the user who began it, and only that user can finish it.
#[derive(Serialize, Deserialize)]
struct LoginAttempt {
    /// The name of the slot that the login is for.
    account: String,
    client: Client,
    state: StoredAuthorizationState,
    expires: Timestamp,
}

impl VaultRecord for LoginAttempt {
    const KIND: &'static str = "attempt";
}

impl OAuthAccount {
    /// How long a person has between the two steps.
    pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

    /// Returns the URL that `user` must open in a browser. The browser is then redirected to
    /// `redirect_url`, and [`Keyring::finish_login`] completes the login. This replaces the user's
    /// earlier attempt at this server.
    pub(crate) async fn begin_login(&self, user: &str, redirect_url: &str) -> Result<Url> {
        let prepared = self.prepare(redirect_url).await;
        let (url, attempt) = prepared.map_err(|error| self.login_failure(&error))?;
        self.keyring.vault.put(&Slot::new(user, &self.server), attempt).await?;
        Ok(url)
    }

    async fn prepare(&self, redirect_url: &str) -> Result<(Url, LoginAttempt)> {
        let vault = &self.keyring.vault;
        let requirements: Requirements = vault.get(&self.slot).await?.unwrap_or_default();
        let earlier: Option<Login> = vault.get(&self.slot).await?;
        let (mut manager, provider) = self.discover(&requirements).await?;
        self.check_provider(&provider, earlier.as_ref())?;

        let earlier = earlier.filter(|login| login.client.provider.issuer == provider.issuer);
        let scopes = self.scopes(&manager, &provider, requirements, earlier).await;
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let (id, secret) = self.register(&mut manager, &provider, redirect_url, &scopes).await?;

        let states = InMemoryStateStore::new();
        manager.set_state_store(states.clone());
        let url = Url::parse(&manager.get_authorization_url(&scopes).await?)?;
        let sent = |key| parameter(&url, key).context("the authorization URL is incomplete");
        let state = states.load(&sent("state")?).await?.context("the login has no state")?;
        let (redirect_url, resource) = (redirect_url.to_owned(), sent("resource")?);
        let client = Client { provider, id, secret, redirect_url, resource };
        let expires = Timestamp::now() + Self::LOGIN_TIMEOUT;
        Ok((url, LoginAttempt { account: self.slot.name.clone(), client, state, expires }))
    }

    fn check_provider(
        &self,
        provider: &AuthorizationMetadata,
        earlier: Option<&Login>,
    ) -> Result<()> {
        addresses::check_scheme(&self.url, &Url::parse(&provider.authorization_endpoint)?)?;
        // A server without metadata follows 2025-03-26, which had PKCE but no way to declare it.
        ensure!(
            provider.issuer.is_none() || provider.code_challenge_methods_supported.is_some(),
            "its authorization server does not say that it supports PKCE, which a safe login needs"
        );
        let has_moved = earlier.is_some_and(|it| it.client.provider.issuer != provider.issuer);
        ensure!(
            !(has_moved && self.settings.client_id.is_some()),
            "it now names another authorization server than the one that `client_id` was used \
             with; if that is right, put the new one in `issuer` under `oauth`"
        );
        Ok(())
    }

    /// Returns the scopes to request: those of the earlier login, and those that are wanted now.
    async fn scopes(
        &self,
        manager: &AuthorizationManager,
        provider: &AuthorizationMetadata,
        requirements: Requirements,
        earlier: Option<Login>,
    ) -> IndexSet<String> {
        let mut scopes: IndexSet<_> = earlier.into_iter().flat_map(|login| login.scopes).collect();
        scopes.extend(self.wanted_scopes(manager, requirements).await);
        // Without this scope, an OpenID provider issues no refresh token.
        let offline = provider.scopes_supported.iter().flatten().find(|it| *it == "offline_access");
        if !scopes.is_empty() {
            scopes.extend(offline.cloned());
        }
        scopes
    }

    /// Chooses the client: the configured one, else a metadata document, else a newly registered
    /// one. Returns its id, and its secret if that is not in the config.
    async fn register(
        &self,
        manager: &mut AuthorizationManager,
        provider: &AuthorizationMetadata,
        redirect_url: &str,
        scopes: &[&str],
    ) -> Result<(String, Option<String>)> {
        let takes_documents =
            provider.additional_fields.get("client_id_metadata_document_supported");
        let document = self.settings.client_metadata_url.as_ref();
        let document = document.filter(|_| takes_documents == Some(&true.into()));
        if let Some(id) = self.settings.client_id.as_ref().or(document) {
            manager.configure_client(OAuthClientConfig::new(id, redirect_url))?;
            return Ok((id.clone(), None));
        }
        let registered =
            manager.register_client(env!("CARGO_PKG_NAME"), redirect_url, scopes).await;
        let advice = if provider.issuer.is_some() {
            "register a client with its authorization server, and put the `client_id` under `oauth`"
        } else {
            "it publishes no OAuth metadata, so it may want a key in `headers` instead"
        };
        let OAuthClientConfig { client_id, client_secret, .. } = registered.context(advice)?;
        Ok((client_id, client_secret))
    }

    /// Exchanges the code in the `callback` URL for tokens, and stores the login.
    async fn exchange_code(&self, attempt: LoginAttempt, callback: &Url) -> Result<()> {
        let LoginAttempt { account, client, state, expires } = attempt;
        ensure!(Timestamp::now() < expires, "it began too long ago");
        ensure!(account == self.slot.name, "the server's settings have changed since it began");
        let issuer = parameter(callback, "iss");
        let Some(code) = parameter(callback, "code") else {
            let is_genuine = match issuer {
                Some(_) => issuer == state.expected_issuer,
                None => !state.require_issuer,
            };
            ensure!(is_genuine, "the answer is not from its authorization server");
            let why = ["error", "error_description"].map(|key| parameter(callback, key));
            let why: Vec<_> = why.into_iter().flatten().collect();
            bail!("the authorization server gave no code: {}", why.join(": "));
        };

        let (token, requested) = (state.csrf_token.clone(), state.requested_scopes.clone());
        let states = InMemoryStateStore::new();
        states.save(&token, state).await?;
        let mut manager = self.manager_for(&client).await?;
        manager.set_state_store(states);
        let asked = Timestamp::now();
        let response =
            manager.exchange_code_for_token_with_issuer(&code, &token, issuer.as_deref()).await?;

        let scopes: IndexSet<_> =
            requested.into_iter().chain(manager.get_current_scopes().await).collect();
        let login = Login {
            id: token,
            client,
            scopes: scopes.into_iter().collect(),
            tokens: Some(Tokens { response, asked }),
            generation: 0,
            turn_ends: None,
        };
        self.keyring.vault.put(&self.slot, login).await?;
        self.keyring.vault.remove::<Requirements>(&self.slot).await?;
        self.keyring.vault.announce().await
    }

    fn login_failure(&self, error: &anyhow::Error) -> anyhow::Error {
        anyhow!("cannot log in to `{}`: {}", self.server, self.format_error(error))
    }
}

impl Keyring {
    /// Finishes a login that `user` began, given the URL that their browser was redirected to. This
    /// works once, in any process that uses the same store. Returns `None` if the URL matches none
    /// of the user's attempts.
    pub(crate) async fn finish_login(
        self: &Arc<Self>,
        config: &Config,
        user: &str,
        callback: &Url,
    ) -> Result<Option<OAuthAccount>> {
        let Some(state) = parameter(callback, "state") else { return Ok(None) };
        // Hashes compare in constant time.
        let state = blake3::hash(state.as_bytes());
        let has_state =
            move |it: &LoginAttempt| blake3::hash(it.state.csrf_token.as_bytes()) == state;
        let mut attempts = self.vault.list(Some(user)).await?.into_iter();
        let Some(found) = attempts.find(|it| it.record.as_ref().is_some_and(has_state)) else {
            return Ok(None);
        };
        let take = move |stored: &mut Option<LoginAttempt>| stored.take_if(|it| has_state(it));
        let Some(attempt) = self.vault.update(&found.slot, take).await? else { return Ok(None) };

        let account = self.account(config, &found.slot.name, user).await?;
        account
            .exchange_code(attempt, callback)
            .await
            .map_err(|error| account.login_failure(&error))?;
        Ok(Some(account))
    }
}

fn parameter(url: &Url, key: &str) -> Option<String> {
    url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value.into())
}
