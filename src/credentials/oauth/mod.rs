//! OAuth for remote servers, built on rmcp's client.
//!
//! An [`OAuthAccount`] is one owner's account at one server. A person logs in to it in two steps,
//! which may run in different processes. The result is a [`Login`] in the vault. An instance's
//! [`BearerAuth`] adds the login's token to each request and refreshes it. A lock in the vault lets
//! only one gateway refresh a login at a time.

mod account;
mod addresses;
mod advice;
mod authorization_code;
mod bearer;
mod challenge;
mod client_credentials;
mod http;
mod login;

pub(super) use self::login::Login;
pub(crate) use self::{
    account::OAuthAccount,
    bearer::{BearerAuth, Unauthorized},
};
