//! Maps the claims of an identity provider's token to a user and profiles.

use std::{slice, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{AuthError, Member};
use crate::{
    config::{Oidc, Provider},
    identity::User,
};

/// The claims of a token whose signature, issuer and start time (`nbf`) have been verified.
pub(crate) struct Claims {
    pub(super) provider: Arc<Provider>,
    pub(super) expires: Timestamp,
    pub(super) all: Value,
}

impl Claims {
    pub(super) fn member(&self, oidc: Option<&Oidc>) -> Result<Member, AuthError> {
        let oidc = oidc.filter(|oidc| oidc.provider == self.provider);
        let oidc = oidc.ok_or(AuthError::UNKNOWN_TOKEN)?;
        if !self.values("aud").any(|audience| oidc.audiences.iter().any(|own| own == audience)) {
            return Err(AuthError::BadToken("The token is not meant for this gateway (aud)"));
        }
        let subject = self.get(&oidc.user_claim).as_str().filter(|subject| !subject.is_empty());
        let subject = subject.ok_or(AuthError::BadToken("The token does not name its user"))?;
        // Some providers write this boolean as a string.
        let verified = &self.all["email_verified"];
        if oidc.user_claim == "email" && (*verified == false || verified == "false") {
            return Err(AuthError::BadToken("The email address in the token is not verified"));
        }
        let scopes = || self.values("scope").chain(self.values("scp"));
        if !oidc.scopes.iter().all(|needed| scopes().any(|scope| scope == needed)) {
            return Err(AuthError::MissingScope);
        }

        let values = self.values(&oidc.claim);
        let has = |wanted: &String| values.clone().any(|value| value == wanted);
        let granted = oidc.profiles.iter().filter(|(value, _)| has(value));
        let profiles = Some(granted.flat_map(|(_, profiles)| profiles.iter().cloned()).collect());
        let is_admin = oidc.admins.iter().any(has);
        let user = User { name: oidc.user_name(subject).into(), is_admin, added: None };
        Ok(Member { user, profiles, expires: Some(self.expires) })
    }

    /// Finds a claim by its whole name, which may be a URL, or else by a path such as
    /// `realm_access.roles`.
    fn get(&self, name: &str) -> &Value {
        self.all.get(name).unwrap_or_else(|| name.split('.').fold(&self.all, |at, key| &at[key]))
    }

    /// Returns the values of a claim that is a string or a list of strings. Only scopes are also
    /// split at spaces.
    fn values(&self, name: &str) -> impl Iterator<Item = &str> + Clone + use<'_> {
        let is_spaced = matches!(name, "scope" | "scp");
        let claim = self.get(name);
        let items = claim.as_array().map_or(slice::from_ref(claim), Vec::as_slice);
        let texts = items.iter().filter_map(Value::as_str);
        texts.flat_map(move |text| text.splitn(if is_spaced { usize::MAX } else { 1 }, ' '))
    }
}
