//! The advice that a user gets when a server refuses a request because of a bad or missing token.

use super::{OAuthAccount, challenge::Challenge};
use crate::{credentials::keyring, identity::User, redact::EVERYONE};

impl OAuthAccount {
    /// Returns the advice, worded to follow the HTTP status in a sentence. `renewal_error` is the
    /// reason why no new token could be fetched.
    pub(super) fn advice(
        &self,
        challenge: &Challenge,
        has_login: bool,
        renewal_error: Option<String>,
    ) -> String {
        let OAuthAccount { server, secrets, headers, .. } = self;
        let log_in = format!("login {}", keyring::shell_quote(server));
        let log_in = keyring::command(&log_in, self.user_in_advice(has_login));
        let scopes = secrets.excerpt(challenge.scopes.join(" ").as_bytes(), 200);
        match (renewal_error, self.is_machine()) {
            (Some(why), true) => format!("; its client credentials got no token: {why}"),
            (None, true) => "; it does not accept the token for its client credentials".into(),
            (Some(why), _) => {
                format!("; the login was not refreshed: {why}. If that lasts, run {log_in}")
            }
            _ if challenge.lacks_scope() => {
                format!("; it needs a login with more permissions ({scopes}): run {log_in}")
            }
            _ if has_login => format!("; it needs a new login: run {log_in}"),
            _ if headers.is_empty() => format!("; it needs a login: run {log_in}"),
            _ => format!("; check the credentials in its `headers`, or run {log_in}"),
        }
    }

    /// Returns the user name to show in the advice. Users without a login share their lists and
    /// failures, so they get a placeholder.
    pub(super) fn user_in_advice(&self, has_login: bool) -> &str {
        match self.slot.owner.as_str() {
            owner if has_login || matches!(owner, EVERYONE | User::LOCAL) => owner,
            _ => "YOUR_NAME",
        }
    }
}
