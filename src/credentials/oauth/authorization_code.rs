//! Logging in: one step before the browser and one after it, with the vault in between.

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

/// A login that has begun. It is filed under the user who began it, and only they can finish it.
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
    pub const LOGIN_TIME: Duration = Duration::from_secs(15 * 60);

    /// Returns where `user` must go with a browser, which is then sent on to `redirect_url`.
    /// [`Keyring::finish_login`] takes it from there. Their earlier attempt at this server is void.
    pub async fn begin_login(&self, user: &str, redirect_url: &str) -> Result<Url> {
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
        self.vet(&provider, earlier.as_ref())?;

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
        let expires = Timestamp::now() + Self::LOGIN_TIME;
        Ok((url, LoginAttempt { account: self.slot.name.clone(), client, state, expires }))
    }

    fn vet(&self, provider: &AuthorizationMetadata, earlier: Option<&Login>) -> Result<()> {
        addresses::check_scheme(&self.url, &Url::parse(&provider.authorization_endpoint)?)?;
        // Without metadata it is a server of 2025-03-26, which had PKCE and no way to say so.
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

    /// What is wanted now, on top of what the earlier login had.
    async fn scopes(
        &self,
        manager: &AuthorizationManager,
        provider: &AuthorizationMetadata,
        requirements: Requirements,
        earlier: Option<Login>,
    ) -> IndexSet<String> {
        let mut scopes: IndexSet<_> = earlier.into_iter().flat_map(|login| login.scopes).collect();
        scopes.extend(self.wanted_scopes(manager, requirements).await);
        // Without it, an OpenID provider gives no refresh token.
        let offline = provider.scopes_supported.iter().flatten().find(|it| *it == "offline_access");
        if !scopes.is_empty() {
            scopes.extend(offline.cloned());
        }
        scopes
    }

    /// The configured client, else a metadata document, else a new one. Returns its id, and its
    /// secret if that is not in the config.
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
        let OAuthClientConfig { client_id, client_secret, .. } =
            registered.context(if provider.issuer.is_some() {
                "register a client with its authorization server, and put the `client_id` under `oauth`"
            } else {
                "it publishes no OAuth metadata, so it may want a key in `headers` instead"
            })?;
        Ok((client_id, client_secret))
    }

    async fn conclude(&self, attempt: LoginAttempt, answer: &Url) -> Result<()> {
        let LoginAttempt { account, client, state, expires } = attempt;
        ensure!(Timestamp::now() < expires, "it began too long ago");
        ensure!(account == self.slot.name, "the server's settings have changed since it began");
        let issuer = parameter(answer, "iss");
        let Some(code) = parameter(answer, "code") else {
            let is_genuine = if issuer.is_some() {
                issuer == state.expected_issuer
            } else {
                !state.require_issuer
            };
            ensure!(is_genuine, "the answer is not from its authorization server");
            let why = ["error", "error_description"].map(|key| parameter(answer, key));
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
        anyhow!("cannot log in to `{}`: {}", self.server, self.explain(error))
    }
}

impl Keyring {
    /// Finishes a login that `user` began, from the URL that their browser was sent to. That works
    /// once, in any process on the same store. `None` if the URL answers no login of theirs.
    pub async fn finish_login(
        self: &Arc<Self>,
        config: &Config,
        user: &str,
        answer: &Url,
    ) -> Result<Option<OAuthAccount>> {
        let Some(state) = parameter(answer, "state") else { return Ok(None) };
        // Hashes compare in constant time.
        let state = blake3::hash(state.as_bytes());
        let is_answered =
            move |it: &LoginAttempt| blake3::hash(it.state.csrf_token.as_bytes()) == state;
        let mut attempts = self.vault.list(Some(user)).await?.into_iter();
        let Some(found) = attempts.find(|it| it.record.as_ref().is_some_and(is_answered)) else {
            return Ok(None);
        };
        let take = move |held: &mut Option<LoginAttempt>| held.take_if(|it| is_answered(it));
        let Some(attempt) = self.vault.update(&found.slot, take).await? else { return Ok(None) };

        let account = self.account(config, &found.slot.name, user).await?;
        account.conclude(attempt, answer).await.map_err(|error| account.login_failure(&error))?;
        Ok(Some(account))
    }
}

fn parameter(url: &Url, key: &str) -> Option<String> {
    url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value.into())
}
