//! The secrets and OAuth logins that the gateway uses towards servers.

mod keyring;
mod oauth;
mod server_secrets;

pub(crate) use self::{
    keyring::{Keyring, ResolveError, ResolvedLaunch},
    oauth::{BearerAuth, OAuthAccount, Unauthorized},
    server_secrets::ServerSecrets,
};
