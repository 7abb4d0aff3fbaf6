//! Authentication: finds out who is calling, and which profiles they may use.
//!
//! A request's token becomes a [`Credential`] once. The credential's user and profiles are looked
//! up in the config in force, for the request and again after each reload, so they are never stale.

mod claims;
mod error;
mod keys;
mod login;
mod verifier;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jiff::Timestamp;

use self::{claims::Claims, verifier::Verifier};
pub(crate) use self::{error::AuthError, keys::check_provider, login::Login};
use crate::{
    config::{Config, DEFAULT_PROFILE, TokenHash},
    identity::{Access, User},
};

/// What a caller presented as proof of identity.
#[derive(Clone)]
pub(crate) enum Credential {
    None,
    /// The hash of a token that may belong to a user in the config.
    Token(TokenHash),
    /// The claims of a token that the identity provider signed.
    Signed(Arc<Claims>),
}

/// An authenticated user, with the profiles that they may use.
#[derive(Clone)]
pub(crate) struct Member {
    pub user: User,
    /// The allowed profiles. The first is the default. `None` allows the whole catalog, and
    /// therefore any profile.
    pub profiles: Option<Vec<Arc<str>>>,
    pub expires: Option<Timestamp>,
}

/// Turns tokens into credentials, and credentials into members.
pub(crate) struct Authenticator {
    /// Whether requests need a token. It is never cleared, because a config that is emptied or
    /// edited by mistake must not switch authentication off.
    is_required: AtomicBool,
    verifier: Verifier,
}

impl Authenticator {
    pub(crate) fn new(is_required: bool) -> Self {
        Self { is_required: is_required.into(), verifier: Verifier::default() }
    }

    pub(crate) fn is_required(&self, config: &Config) -> bool {
        if !self.is_required.load(Relaxed) && config.requires_auth() {
            self.is_required.store(true, Relaxed);
        }
        self.is_required.load(Relaxed)
    }

    pub(crate) async fn credential(
        &self,
        token: &str,
        config: &Config,
    ) -> Result<Credential, AuthError> {
        let hash = TokenHash::of(token.as_bytes());
        match &config.oidc {
            Some(oidc) if config.users.with_token(&hash).is_none() && token.contains('.') => {
                self.verifier.verify(token, hash, &oidc.provider).await.map(Credential::Signed)
            }
            _ => Ok(Credential::Token(hash)),
        }
    }

    /// Looks up who holds a credential. The caller must check [`Member::has_expired`].
    pub(crate) fn member(
        &self,
        credential: &Credential,
        config: &Config,
    ) -> Result<Member, AuthError> {
        match credential {
            Credential::None if self.is_required(config) => Err(AuthError::NoToken),
            Credential::None => Ok(Member { user: User::local(), profiles: None, expires: None }),
            Credential::Token(hash) => {
                let account = config.users.with_token(hash).ok_or(AuthError::UNKNOWN_TOKEN)?;
                let has_default = || config.profiles.contains_key(DEFAULT_PROFILE);
                let default_profiles = || has_default().then(|| vec![DEFAULT_PROFILE.into()]);
                let profiles = account.profiles.clone().or_else(default_profiles);
                Ok(Member { user: User::from(&**account), profiles, expires: account.expires })
            }
            Credential::Signed(claims) => claims.member(config.oidc.as_ref()),
        }
    }

    /// Returns a function that says whether a user still has access under `config`, as far as that
    /// can be known without their token.
    pub(super) fn access_filter(&self, config: &Arc<Config>) -> impl Fn(&User) -> bool + use<> {
        // For each user name, the `is_admin` values of the cached tokens that still give access.
        let mut roles = HashMap::<_, Vec<_>>::new();
        for claims in self.verifier.cached_claims() {
            if let Ok(Member { user, profiles, .. }) = claims.member(config.oidc.as_ref()) {
                let has_access = profiles.is_some_and(|profiles| !profiles.is_empty());
                roles.entry(user.name).or_default().extend(has_access.then_some(user.is_admin));
            }
        }
        let (is_required, config) = (self.is_required(config), config.clone());
        move |user| match config.users.named(&user.name) {
            Some(account) => User::from(&**account) == *user,
            None if *user.name == *User::LOCAL => !is_required,
            None => {
                config.oidc.as_ref().is_some_and(|oidc| oidc.is_user_name(&user.name))
                    && roles.get(&user.name).is_none_or(|roles| roles.contains(&user.is_admin))
            }
        }
    }
}

impl Member {
    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// Returns the member's access under the `requested` profile, or else under their first one.
    pub(crate) fn access(
        self,
        requested: Option<&str>,
        config: &Config,
    ) -> Result<Access, AuthError> {
        let profile = match self.profiles {
            None => config.profile(requested).map(|_| requested.map(Arc::from)).ok(),
            Some(allowed) if allowed.is_empty() => return Err(AuthError::NoProfile),
            Some(allowed) => {
                allowed.into_iter().find(|name| requested.is_none_or(|it| it == &**name)).map(Some)
            }
        };
        Ok(Access {
            user: self.user,
            profile: profile.ok_or(AuthError::UnknownProfile)?,
            workspace: None,
        })
    }
}
