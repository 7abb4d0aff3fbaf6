//! Verifies the signatures of tokens. That costs more than a call, so the results are cached.

use std::sync::Arc;

use dashmap::DashMap;
use jiff::Timestamp;
use jsonwebtoken::{AlgorithmFamily, Validation, errors::ErrorKind};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    AuthError,
    claims::Claims,
    keys::{KEY_TTL, KeyCache},
};
use crate::config::{Provider, TokenHash};

const MAX_CACHED_TOKENS: usize = 16_384;
/// Expired tokens are removed whenever the size of the cache is a multiple of this.
const SWEEP_EVERY: usize = 256;
const BAD_SIGNATURE: AuthError =
    AuthError::BadToken("The token is not signed by the identity provider");

#[derive(Default)]
pub(super) struct Verifier {
    keys: Mutex<Option<Arc<KeyCache>>>,
    /// The verified tokens, each with the time at which it must be verified again in case its key
    /// has been withdrawn.
    verified: DashMap<TokenHash, (Arc<Claims>, Instant)>,
}

impl Verifier {
    pub(crate) async fn verify(
        &self,
        token: &str,
        hash: TokenHash,
        provider: &Arc<Provider>,
    ) -> Result<Arc<Claims>, AuthError> {
        if let Some((claims, valid_until)) = self.verified.get(&hash).as_deref()
            && Instant::now() < *valid_until
            && claims.provider == *provider
        {
            return Ok(claims.clone());
        }
        // Boxed, to keep the future of every request small.
        let claims = Arc::new(Box::pin(self.decode(token, provider)).await?);
        if self.verified.len().is_multiple_of(SWEEP_EVERY) {
            let now = Timestamp::now();
            self.verified.retain(|_, (claims, _)| claims.expires > now);
        }
        if self.verified.len() >= MAX_CACHED_TOKENS {
            self.verified.clear();
        }
        self.verified.insert(hash, (claims.clone(), Instant::now() + KEY_TTL));
        Ok(claims)
    }

    pub(crate) fn cached_claims(&self) -> Vec<Arc<Claims>> {
        self.verified.iter().map(|entry| entry.0.clone()).collect()
    }

    async fn decode(&self, token: &str, provider: &Arc<Provider>) -> Result<Claims, AuthError> {
        // HMAC is rejected, because anyone who can verify such a token can also create one.
        let header = jsonwebtoken::decode_header(token).ok();
        let header = header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or(BAD_SIGNATURE)?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["iss", "exp"]);
        validation.set_issuer(&[&provider.issuer.as_written]);
        validation.validate_nbf = true;
        // The audience and the expiry are checked for each request instead.
        (validation.validate_aud, validation.validate_exp) = (false, false);

        let try_key = |key: &_| match jsonwebtoken::decode::<Value>(token, key, &validation) {
            Ok(decoded) => Some(Ok(decoded.claims)),
            Err(error) => Some(Err(AuthError::BadToken(match error.kind() {
                ErrorKind::InvalidIssuer => "The token is from another issuer (iss)",
                ErrorKind::ImmatureSignature => "The token is not valid yet (nbf)",
                ErrorKind::MissingRequiredClaim(_) => "The token lacks an issuer or an expiry",
                ErrorKind::InvalidClaimFormat(_) => "The token has a malformed claim",
                _ => return None,
            }))),
        };
        let all = self.key_cache(provider).find(&header, try_key).await?.ok_or(BAD_SIGNATURE)??;
        let seconds = all["exp"].as_f64().unwrap_or_default() as i64;
        let expires = Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Ok(Claims { provider: provider.clone(), expires, all })
    }

    fn key_cache(&self, provider: &Arc<Provider>) -> Arc<KeyCache> {
        let mut keys = self.keys.lock();
        keys.take_if(|keys| keys.provider != *provider);
        keys.get_or_insert_with(|| Arc::new(KeyCache::new(provider.clone()))).clone()
    }
}
