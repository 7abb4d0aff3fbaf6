//! The `[users.NAME]` sections: the users who authenticate with a token.

use std::{str::FromStr, sync::Arc};

use anyhow::ensure;
use indexmap::IndexMap;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::profile::{Profiles, known_profiles};
use crate::config::{Loader, Rate, Scalar, Spanned};

/// The name of the user when there is no authentication.
pub(crate) const LOCAL_USER: &str = "local";
const MAX_NAME_LEN: usize = 64;

/// The validated settings of one user.
#[derive(Debug)]
pub struct Account {
    pub name: Arc<str>,
    /// The profiles that the user may use. With `None`, they get the same as a caller who chooses
    /// no profile.
    pub profiles: Option<Vec<Arc<str>>>,
    pub is_admin: bool,
    pub expires: Option<Timestamp>,
    pub rate_limit: Option<Rate>,
    /// When the user was added. This distinguishes them from an earlier user of the same name, even
    /// for a gateway that did not see the earlier user being removed.
    pub added: Option<Timestamp>,
}

/// All users, in the file's order, indexed by name and by token.
#[derive(Default)]
pub struct Users {
    by_name: IndexMap<Arc<str>, Arc<Account>>,
    by_token: IndexMap<TokenHash, Arc<Account>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserEntry {
    token_sha256: Option<TokenHash>,
    profiles: Option<Vec<Spanned<String>>>,
    admin: bool,
    expires: Option<Expiry>,
    rate_limit: Option<Rate>,
    added: Option<Expiry>,
}

impl Users {
    pub fn named(&self, name: &str) -> Option<&Arc<Account>> {
        self.by_name.get(name)
    }

    pub fn with_token(&self, token: &TokenHash) -> Option<&Arc<Account>> {
        self.by_token.get(token)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.by_name.values()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Validates a user name. A valid name cannot be confused with the local user, or with a user
    /// of the identity provider.
    pub fn check_name(name: &str) -> anyhow::Result<()> {
        let is_local = name.eq_ignore_ascii_case(LOCAL_USER);
        ensure!(!is_local, "`{LOCAL_USER}` is the name of whoever runs the gateway");
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c));
        let max = MAX_NAME_LEN;
        let is_valid = is_plain && (1..=max).contains(&name.chars().count());
        ensure!(is_valid, "a user's name is 1 to {max} letters, digits or any of . _ - @ +");
        Ok(())
    }

    pub fn resolve(
        entries: IndexMap<String, Spanned<UserEntry>>,
        profiles: &Profiles,
        loader: &mut Loader,
    ) -> Self {
        let mut users = Self::default();
        for (name, entry) in entries {
            let (offset, entry) = (entry.span().start, entry.into_inner());
            if let Err(why) = Self::check_name(&name) {
                loader.report(offset, why, "choose another name");
            }
            let rotate = format!("run `mcpbay user rotate {name}`");
            let account = Arc::new(Account {
                name: name.as_str().into(),
                profiles: entry.profiles.map(|names| known_profiles(&names, profiles, loader)),
                is_admin: entry.admin,
                expires: entry.expires.map(|expiry| expiry.0),
                added: entry.added.map(|added| added.0),
                rate_limit: entry.rate_limit.map(|rate| rate.with_id("user")),
            });
            users.by_name.insert(account.name.clone(), account.clone());
            let Some(token) = entry.token_sha256 else {
                loader.report_table(offset, format!("`{name}` has no `token_sha256`"), rotate);
                continue;
            };
            if let Some(other) = users.by_token.insert(token, account) {
                let what = format!("`{name}` has the same token as `{}`", other.name);
                loader.report(offset, what, rotate);
            }
        }
        users
    }
}

/// The SHA-256 hash of the user's token, in hexadecimal. `mcpbay user add` writes it.
// Tokens are long and random, so a fast hash is safe for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

impl TryFrom<String> for TokenHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let invalid = "not the 64 hex digits of a token's hash; `mcpbay user rotate` writes one";
        hex::FromHex::from_hex(text).map(Self).map_err(|_| invalid)
    }
}

/// A date or a time, in UTC unless it has an offset. A date means the start of that day.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(with = "Scalar")]
pub(crate) struct Expiry(pub Timestamp);

impl FromStr for Expiry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        let invalid = "not a date; write 2030-06-30, or 2030-06-30T18:00:00+08:00";
        text.parse().or_else(in_utc).map(Self).map_err(|_| invalid)
    }
}

impl TryFrom<Scalar> for Expiry {
    type Error = &'static str;

    fn try_from(value: Scalar) -> Result<Self, Self::Error> {
        value.0.parse()
    }
}
