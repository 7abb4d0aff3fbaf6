//! The client credentials grant. Its tokens are issued to the gateway itself, need no login, and
//! are not stored.

use anyhow::Result;
use jiff::Timestamp;
use rmcp::transport::{ClientCredentialsConfig, auth::JwtSigningAlgorithm};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{OAuthAccount, challenge::Requirements, login::Tokens};
use crate::config::{Algorithm, OAuth};

impl OAuthAccount {
    /// Fetches new tokens. The requested scopes are added to `requirements`, so that later tokens
    /// have them too.
    pub(super) async fn fetch_client_tokens(
        &self,
        requirements: &mut Requirements,
    ) -> Result<Tokens> {
        let (mut manager, _) = self.discover(requirements).await?;
        requirements.scopes = self.wanted_scopes(&manager, requirements.clone()).await;
        requirements.scopes.shift_remove("offline_access");
        let scopes = requirements.scopes.iter().cloned().collect();
        let OAuth { client_id, client_secret, private_key, algorithm, .. } = self.settings.clone();
        let (client_id, resource) = (client_id.unwrap_or_default(), Some(self.url.to_string()));
        let client = match private_key {
            Some(key) => ClientCredentialsConfig::PrivateKeyJwt {
                client_id,
                signing_key: key.into_bytes(),
                signing_algorithm: signing(algorithm),
                token_endpoint_audience: None,
                scopes,
                resource,
            },
            None => ClientCredentialsConfig::ClientSecret {
                client_id,
                client_secret: client_secret.unwrap_or_default(),
                scopes,
                resource,
            },
        };
        manager.validate_client_credentials_metadata(&client)?;
        manager.configure_client_credentials(&client)?;
        let asked = Timestamp::now();
        // rmcp's future for this is not `Send`, so it gets a thread of its own.
        let exchange =
            move || Handle::current().block_on(manager.exchange_client_credentials(&client));
        Ok(Tokens { response: spawn_blocking(exchange).await??, asked })
    }
}

fn signing(algorithm: Algorithm) -> JwtSigningAlgorithm {
    match algorithm {
        Algorithm::Rs256 => JwtSigningAlgorithm::RS256,
        Algorithm::Rs384 => JwtSigningAlgorithm::RS384,
        Algorithm::Rs512 => JwtSigningAlgorithm::RS512,
        Algorithm::Es256 => JwtSigningAlgorithm::ES256,
        Algorithm::Es384 => JwtSigningAlgorithm::ES384,
    }
}
