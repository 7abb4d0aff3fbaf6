//! What a user is told to do when a server refuses their token, or the lack of one.

use super::{OAuthAccount, challenge::Challenge};
use crate::{credentials::keyring, identity::User, redact::EVERYONE};

impl OAuthAccount {
    /// It follows the HTTP status in a sentence. `mishap` is why no newer token could be had.
    pub(super) fn advice(
        &self,
        challenge: &Challenge,
        has_login: bool,
        mishap: Option<String>,
    ) -> String {
        let OAuthAccount { server, secrets, headers, .. } = self;
        let log_in = format!("login {}", keyring::shell_word(server));
        let log_in = keyring::command(&log_in, self.addressee(has_login));
        let scopes = secrets.excerpt(challenge.scopes.join(" ").as_bytes(), 200);
        match (mishap, self.is_machine()) {
            (Some(why), true) => format!("; its client credentials got no token: {why}"),
            (None, true) => "; it does not accept the token for its client credentials".into(),
            (Some(why), _) => {
                format!("; the login was not refreshed: {why}. If that lasts, run {log_in}")
            }
            _ if challenge.wants_more() => {
                format!("; it needs a login with more permissions ({scopes}): run {log_in}")
            }
            _ if has_login => format!("; it needs a new login: run {log_in}"),
            _ if headers.is_empty() => format!("; it needs a login: run {log_in}"),
            _ => format!("; check the credentials in its `headers`, or run {log_in}"),
        }
    }

    /// The user whom the advice names. Users with no login share their lists and their failures,
    /// so for them it is a placeholder.
    pub(super) fn addressee(&self, has_login: bool) -> &str {
        match self.slot.owner.as_str() {
            owner if has_login || matches!(owner, EVERYONE | User::LOCAL) => owner,
            _ => "YOUR_NAME",
        }
    }
}
