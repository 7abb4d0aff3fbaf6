//! Getting a token from the identity provider for a browser: an authorization code, with PKCE.

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded::Serializer};

use super::keys::{ask, discover};
use crate::config::{Oidc, SecureUrl};

/// Both steps are made from the same three things, so nothing is kept in between.
pub struct Login<'a> {
    pub oidc: &'a Oidc,
    pub redirect_url: String,
    /// Random, and known only to the browser that is logging in.
    pub verifier: &'a str,
}

impl Login<'_> {
    /// What the provider's answer must have as its `state`.
    pub fn state(&self) -> String {
        hex::encode(blake3::derive_key("mcpbay login state", self.verifier.as_bytes()))
    }

    /// Where the browser must go.
    pub async fn begin(&self) -> Result<Url> {
        let mut url = secure(discover(&self.oidc.provider.issuer).await?.authorization_endpoint)?;
        let scopes = self.oidc.scopes.iter().filter(|scope| *scope != "openid");
        url.query_pairs_mut()
            .extend_pairs(self.identity()?)
            .append_pair("response_type", "code")
            .append_pair("scope", &scopes.fold("openid".to_owned(), |all, it| all + " " + it))
            .append_pair("state", &self.state())
            .append_pair("code_challenge_method", "S256")
            .append_pair(
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(self.verifier)),
            );
        Ok(url)
    }

    /// The access token, which has yet to be checked like any other.
    pub async fn finish(&self, code: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Tokens {
            access_token: String,
        }

        let url = secure(discover(&self.oidc.provider.issuer).await?.token_endpoint)?;
        let form = Serializer::new(String::new())
            .extend_pairs(self.identity()?)
            .append_pair("grant_type", "authorization_code")
            .append_pair("code", code)
            .append_pair("code_verifier", self.verifier)
            .finish();
        Ok(ask::<Tokens>(url, Some(form)).await?.access_token)
    }

    fn identity(&self) -> Result<Vec<(&str, &str)>> {
        let client = self.oidc.console_client_id.as_deref();
        let client = client.context("[http.oidc] has no `console_client_id`")?;
        let mut pairs = vec![("client_id", client), ("redirect_uri", &self.redirect_url)];
        let resource = self.oidc.audiences.first().filter(|it| Url::parse(it).is_ok());
        pairs.extend(resource.map(|resource| ("resource", &**resource)));
        Ok(pairs)
    }
}

fn secure(endpoint: Option<String>) -> Result<Url> {
    let endpoint = endpoint.context("the provider names no endpoints for a login")?;
    let checked = SecureUrl::try_from(endpoint.clone());
    Ok(checked.map_err(|why| anyhow!("the provider's {endpoint} is {why}"))?.url)
}
