//! OAuth towards remote servers, on rmcp's client.
//!
//! An [`OAuthAccount`] is one owner at one server. A person logs in to it in two steps, which may run in
//! different processes, and that leaves a [`Login`] in the vault. An instance's [`BearerAuth`] puts its
//! token on each request, and renews it in turn with every other gateway.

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
pub use self::{
    account::OAuthAccount,
    bearer::{BearerAuth, Unauthorized},
};
