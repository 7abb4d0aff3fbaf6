//! One owner's OAuth account at one remote server.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::http::{HeaderMap, header};
use indexmap::IndexSet;
use rmcp::transport::{AuthorizationManager, auth::AuthorizationMetadata};
use url::Url;

use super::{Login, challenge::Requirements};
use crate::{
    config::{Backend, Config, Grant, OAuth, RemoteLaunch},
    credentials::{Keyring, ResolvedLaunch, ServerSecrets, keyring, server_secrets::one_line},
    redact::EVERYONE,
    store::Slot,
};

#[derive(Clone)]
pub(crate) struct OAuthAccount {
    pub server: Arc<str>,
    /// The login's place in the vault. Its name depends on the server's address, so a token is
    /// never sent to a changed `url`.
    pub(in crate::credentials) slot: Slot,
    pub(super) keyring: Arc<Keyring>,
    pub(super) secrets: Arc<ServerSecrets>,
    pub(super) settings: OAuth<String>,
    /// The server's URL without its query, which may contain a key that the authorization server
    /// must not see.
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) proxy: Option<String>,
}

impl OAuthAccount {
    /// Returns `None` if the config already authorizes requests, with a header or in the URL.
    pub(in crate::credentials) fn new(
        keyring: &Arc<Keyring>,
        server: &Arc<str>,
        owner: &str,
        launch: &RemoteLaunch<String>,
        secrets: &Arc<ServerSecrets>,
    ) -> Option<Self> {
        let (mut url, headers) = launch.request_parts().ok()?;
        if headers.contains_key(header::AUTHORIZATION) || url.authority().contains('@') {
            return None;
        }
        url.set_query(None);
        url.set_fragment(None);
        let settings = launch.oauth.as_deref().cloned().unwrap_or_default();
        let OAuth { client_id, issuer, grant, .. } = &settings;
        let binding = serde_json::json!([url, client_id, issuer, grant]).to_string();
        let name = format!("{server} {}", &blake3::hash(binding.as_bytes()).to_hex()[..32]);
        Some(Self {
            server: server.clone(),
            slot: Slot::new(owner, &name),
            keyring: keyring.clone(),
            secrets: secrets.clone(),
            proxy: launch.proxy.clone(),
            settings,
            url,
            headers,
        })
    }

    /// Whether the login is used for all users. Only an administrator may change such a login.
    pub(crate) fn is_shared(&self) -> bool {
        self.slot.owner == EVERYONE
    }

    /// The configured URL that the browser is redirected to after a login.
    pub(crate) fn redirect_url(&self) -> Option<&str> {
        self.settings.redirect_url.as_deref()
    }

    /// Whether the account uses the client credentials grant, in which no person logs in.
    pub(super) fn is_machine(&self) -> bool {
        self.settings.grant == Grant::ClientCredentials
    }

    /// Finds the server's authorization server.
    pub(super) async fn discover(
        &self,
        requirements: &Requirements,
    ) -> Result<(AuthorizationManager, AuthorizationMetadata)> {
        let mut manager = self.manager(None).await?;
        let found =
            manager.resolve_metadata_from_challenge(requirements.challenge.as_deref()).await?;
        manager.set_metadata(found.metadata.clone());
        Ok((manager, found.metadata))
    }

    /// Returns the scopes that the server's challenges required, plus the configured scopes. If
    /// none are configured, the scopes that the server suggests are used.
    pub(super) async fn wanted_scopes(
        &self,
        manager: &AuthorizationManager,
        requirements: Requirements,
    ) -> IndexSet<String> {
        let basic = match &self.settings.scopes[..] {
            [] => manager.select_initial_scopes(&[]).await,
            configured => configured.to_vec(),
        };
        requirements.scopes.into_iter().chain(basic).collect()
    }

    /// Formats an error for display, with secrets masked. Errors from rmcp quote URLs and the
    /// responses of other servers.
    pub(super) fn format_error(&self, error: &anyhow::Error) -> String {
        let mut text = self.secrets.mask(&format!("{error:#}")).into_owned();
        // Any path that is not very short may contain a key.
        if self.url.path().len() > "/v1/mcp".len() {
            text = text.replace(self.url.path(), "/…");
        }
        one_line(&text, 600)
    }
}

impl Keyring {
    /// Returns the account through which this user logs in to this server.
    pub(crate) async fn account(
        self: &Arc<Self>,
        config: &Config,
        server: &str,
        user: &str,
    ) -> Result<OAuthAccount> {
        let backend = &*config.server(server)?.backend;
        self.secrets.add_configured(&config.secrets);
        self.read().await?;
        let ResolvedLaunch { launch, account, .. } = self.resolve(backend, user);
        launch.map_err(|why| anyhow!("server `{server}` is not ready for a login: {why}"))?;
        account.filter(|account| !account.is_machine()).with_context(|| {
            format!(
                "server `{server}` takes no login: that is for a server with a `url`, and \
                 neither an Authorization header nor client credentials"
            )
        })
    }

    /// Whether this user is logged in to this server. Returns `None` if the server does not use
    /// interactive logins.
    pub(crate) fn is_logged_in(self: &Arc<Self>, backend: &Backend, user: &str) -> Option<bool> {
        let ResolvedLaunch { account, login, .. } = self.resolve(backend, user);
        let has_tokens = login.is_some_and(|login| login.tokens.is_some());
        account.filter(|account| !account.is_machine()).map(|_| has_tokens)
    }

    /// Removes a login, and returns whether it existed. The server need not be in the config any
    /// more.
    pub(crate) async fn log_out(&self, config: &Config, server: &str, user: &str) -> Result<bool> {
        let owner = config.server(server).map_or(user, |it| keyring::owner(&it.backend, user));
        let is_for_server =
            |slot: &Slot| slot.name.rsplit_once(' ').is_some_and(|it| it.0 == server);
        let mut existed = false;
        for stored in self.vault.list::<Login>(Some(owner)).await? {
            if is_for_server(&stored.slot) {
                existed |= self.vault.remove::<Login>(&stored.slot).await?;
                self.vault.remove::<Requirements>(&stored.slot).await?;
            }
        }
        self.vault.announce().await.map(|()| existed)
    }
}
