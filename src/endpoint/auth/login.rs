//! The authorization code flow with PKCE, by which a browser gets a token from the provider.

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded::Serializer};

use super::keys::{discover, request_json};
use crate::config::{Oidc, SecureUrl};

/// One login. Both steps are computed from these fields, so the gateway stores nothing in between.
pub(crate) struct Login<'a> {
    pub oidc: &'a Oidc,
    pub redirect_url: String,
    /// The PKCE code verifier. It is random, and known only to the browser that is logging in.
    pub verifier: &'a str,
}

impl Login<'_> {
    /// Returns the `state` parameter that the provider's redirect must have.
    pub(crate) fn state(&self) -> String {
        hex::encode(blake3::derive_key("mcpbay login state", self.verifier.as_bytes()))
    }

    /// Returns the authorization URL to send the browser to.
    pub(crate) async fn begin(&self) -> Result<Url> {
        let mut url =
            secure_endpoint(discover(&self.oidc.provider.issuer).await?.authorization_endpoint)?;
        let scopes = self.oidc.scopes.iter().filter(|scope| *scope != "openid");
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(self.verifier));
        url.query_pairs_mut()
            .extend_pairs(self.client_params()?)
            .append_pair("response_type", "code")
            .append_pair("scope", &scopes.fold("openid".to_owned(), |all, it| all + " " + it))
            .append_pair("state", &self.state())
            .append_pair("code_challenge_method", "S256")
            .append_pair("code_challenge", &challenge);
        Ok(url)
    }

    /// Exchanges the code for an access token. The caller must still verify that token.
    pub(crate) async fn finish(&self, code: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Tokens {
            access_token: String,
        }

        let url = secure_endpoint(discover(&self.oidc.provider.issuer).await?.token_endpoint)?;
        let form = Serializer::new(String::new())
            .extend_pairs(self.client_params()?)
            .append_pair("grant_type", "authorization_code")
            .append_pair("code", code)
            .append_pair("code_verifier", self.verifier)
            .finish();
        Ok(request_json::<Tokens>(url, Some(form)).await?.access_token)
    }

    fn client_params(&self) -> Result<Vec<(&str, &str)>> {
        let client = self.oidc.console_client_id.as_deref();
        let client = client.context("[http.oidc] has no `console_client_id`")?;
        let mut pairs = vec![("client_id", client), ("redirect_uri", &self.redirect_url)];
        let resource = self.oidc.audiences.first().filter(|it| Url::parse(it).is_ok());
        pairs.extend(resource.map(|resource| ("resource", &**resource)));
        Ok(pairs)
    }
}

fn secure_endpoint(endpoint: Option<String>) -> Result<Url> {
    let endpoint = endpoint.context("the provider names no endpoints for a login")?;
    let checked = SecureUrl::try_from(endpoint.clone());
    Ok(checked.map_err(|why| anyhow!("the provider's {endpoint} is {why}"))?.url)
}
