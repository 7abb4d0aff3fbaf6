//! Who is calling.
//!
//! A request's token becomes a [`Credential`] once. What that is worth is worked out from the config
//! in force, for the request and again after each reload, so nothing here can go stale.

mod admission;
mod challenge;
mod claims;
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

use axum::http::{HeaderMap, header};
use jiff::Timestamp;

pub(super) use self::{
    admission::{Admission, Pass},
    challenge::metadata,
};
pub use self::{challenge::Denial, keys::check_provider, login::Login};
use self::{claims::Claims, verifier::Verifier};
use crate::{
    config::{Config, DEFAULT_PROFILE, TokenHash},
    gateway::Access,
    upstream::User,
};

#[derive(Clone)]
pub enum Credential {
    None,
    /// Perhaps that of a user in the config.
    Token(TokenHash),
    /// Signed by the identity provider.
    Signed(Arc<Claims>),
}

/// The holder of a credential.
#[derive(Clone)]
pub struct Member {
    pub user: User,
    /// The first is served where none is asked for. `None` is the whole catalog, and so any profile.
    pub profiles: Option<Vec<Arc<str>>>,
    pub expires: Option<Timestamp>,
}

pub struct Authenticator {
    /// Never cleared: a file that is emptied or edited by mistake must not open the door.
    is_required: AtomicBool,
    verifier: Verifier,
}

impl Authenticator {
    pub fn new(is_required: bool) -> Self {
        Self { is_required: is_required.into(), verifier: Verifier::default() }
    }

    pub fn is_required(&self, config: &Config) -> bool {
        self.is_required.load(Relaxed)
            || config.requires_auth() && {
                self.is_required.store(true, Relaxed);
                true
            }
    }

    pub async fn credential(&self, token: &str, config: &Config) -> Result<Credential, Denial> {
        let hash = TokenHash::of(token.as_bytes());
        match &config.oidc {
            Some(oidc) if config.users.holding(&hash).is_none() && token.contains('.') => {
                self.verifier.verify(token, hash, &oidc.provider).await.map(Credential::Signed)
            }
            _ => Ok(Credential::Token(hash)),
        }
    }

    /// Whether the credential has expired is for the caller to see, in the member.
    pub fn member(&self, credential: &Credential, config: &Config) -> Result<Member, Denial> {
        match credential {
            Credential::None if self.is_required(config) => Err(Denial::NoToken),
            Credential::None => {
                Ok(Member { user: Access::local(None).user, profiles: None, expires: None })
            }
            Credential::Token(hash) => {
                let account = config.users.holding(hash).ok_or(Denial::UNKNOWN_TOKEN)?;
                let by_default = || {
                    let exists = config.profiles.contains_key(DEFAULT_PROFILE);
                    exists.then(|| vec![DEFAULT_PROFILE.into()])
                };
                Ok(Member {
                    user: User::from(&**account),
                    profiles: account.profiles.clone().or_else(by_default),
                    expires: account.expires,
                })
            }
            Credential::Signed(claims) => claims.member(config.oidc.as_ref()),
        }
    }

    /// Tells who still has a place under `config`, as far as can be known without their token.
    pub(super) fn roll(&self, config: &Arc<Config>) -> impl Fn(&User) -> bool + use<> {
        // Of each name, the roles that its tokens still give access in.
        let mut roles = HashMap::<_, Vec<_>>::new();
        for claims in self.verifier.known() {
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
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// Under the profile that is `asked` for, or else under their first.
    pub fn access(self, asked: Option<&str>, config: &Config) -> Result<Access, Denial> {
        let profile = match self.profiles {
            None => config.profile(asked).map(|_| asked.map(Arc::from)).ok(),
            Some(own) if own.is_empty() => return Err(Denial::NoProfile),
            Some(own) => {
                own.into_iter().find(|own| asked.is_none_or(|asked| asked == &**own)).map(Some)
            }
        };
        Ok(Access { user: self.user, profile: profile.ok_or(Denial::UnknownProfile)? })
    }
}

/// Only ever from the header: a URL ends up in logs.
fn bearer_token(headers: &HeaderMap) -> Result<Option<&str>, Denial> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let words = value.to_str().ok().and_then(|value| value.split_once(' '));
    match words.filter(|_| values.next().is_none()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim())),
        _ => Err(Denial::BadToken("Send one header, Authorization: Bearer TOKEN")),
    }
}
