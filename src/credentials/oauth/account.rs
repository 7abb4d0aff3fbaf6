//! One owner at one remote server.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::http::{HeaderMap, header};
use indexmap::IndexSet;
use rmcp::transport::{AuthorizationManager, auth::AuthorizationMetadata};
use url::Url;

use super::{Login, challenge::Requirements, http::OAuthHttp};
use crate::{
    config::{Backend, Config, Grant, OAuth, RemoteLaunch, near_miss},
    credentials::{Keyring, ResolvedLaunch, ServerSecrets, keyring, server_secrets::one_line},
    redact::EVERYONE,
    store::Slot,
};

#[derive(Clone)]
pub struct OAuthAccount {
    pub server: Arc<str>,
    /// Named after the server's address too, so that a token never follows a changed `url`.
    pub(in crate::credentials) slot: Slot,
    pub(super) keyring: Arc<Keyring>,
    pub(super) secrets: Arc<ServerSecrets>,
    pub(super) settings: OAuth<String>,
    /// Without its query, which may hold a key that the authorization server must not see.
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) proxy: Option<String>,
}

impl OAuthAccount {
    /// `None` if the config itself says how requests are authorized.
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

    /// Whether its login serves all users, which makes it an administrator's business.
    pub fn is_shared(&self) -> bool {
        self.slot.owner == EVERYONE
    }

    /// Where the config wants the browser sent after a login.
    pub fn redirect_url(&self) -> Option<&str> {
        self.settings.redirect_url.as_deref()
    }

    pub(super) fn is_machine(&self) -> bool {
        self.settings.grant == Grant::ClientCredentials
    }

    /// rmcp's client. Token requests name exactly `resource`, if one is given.
    pub(super) async fn manager(&self, resource: Option<&str>) -> Result<AuthorizationManager> {
        let http = Arc::new(OAuthHttp::new(self, resource));
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.url.clone(), http).await?;
        if let Some(issuer) = &self.settings.issuer {
            manager.set_expected_issuer(issuer)?;
        }
        Ok(manager)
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

    /// The configured scopes, else those that the server suggests, and all that it has demanded.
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

    /// Errors from rmcp quote addresses and what strangers answered.
    pub(super) fn explain(&self, error: &anyhow::Error) -> String {
        let mut text = self.secrets.mask(&format!("{error:#}")).into_owned();
        // Any path but the shortest may hold a key.
        if self.url.path().len() > "/v1/mcp".len() {
            text = text.replace(self.url.path(), "/…");
        }
        one_line(&text, 600)
    }
}

impl Keyring {
    /// Where this user would log in to this server.
    pub async fn account(
        self: &Arc<Self>,
        config: &Config,
        server: &str,
        user: &str,
    ) -> Result<OAuthAccount> {
        let backend = backend(config, server)?;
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

    /// Whether this user has a login to this server. `None` if it takes none from a person.
    pub fn is_logged_in(self: &Arc<Self>, backend: &Backend, user: &str) -> Option<bool> {
        let ResolvedLaunch { account, login, .. } = self.resolve(backend, user);
        account
            .filter(|account| !account.is_machine())
            .map(|_| login.is_some_and(|login| login.tokens.is_some()))
    }

    /// Whether there was a login. The server need not be in the config any more.
    pub async fn log_out(&self, config: &Config, server: &str, user: &str) -> Result<bool> {
        let owner = backend(config, server).map_or(user, |backend| keyring::owner(backend, user));
        let is_meant = |slot: &Slot| slot.name.rsplit_once(' ').is_some_and(|it| it.0 == server);
        let mut was_there = false;
        for stored in self.vault.list::<Login>(Some(owner)).await? {
            if is_meant(&stored.slot) {
                was_there |= self.vault.remove::<Login>(&stored.slot).await?;
                self.vault.remove::<Requirements>(&stored.slot).await?;
            }
        }
        self.vault.announce().await.map(|()| was_there)
    }
}

fn backend<'c>(config: &'c Config, name: &str) -> Result<&'c Backend> {
    let found = config.servers.iter().find(|server| server.name() == name);
    found.map(|server| &*server.backend).with_context(|| {
        let hint = near_miss(name, config.servers.iter().map(|server| server.name()))
            .map_or_else(String::new, |near| format!("; did you mean `{near}`?"));
        format!("there is no enabled server `{name}` in {}{hint}", config.source.path.display())
    })
}
