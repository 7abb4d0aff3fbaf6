//! OAuth towards remote servers, on rmcp's client.
//!
//! An [`Account`] is one owner at one server. A person logs in to it in two steps, which may run in
//! different processes, and that leaves a [`Login`] in the vault. An instance's [`Bearer`] puts its
//! token on each request, and renews it in turn with every other gateway.

mod account;
mod advice;
mod attempt;
mod bearer;
mod challenge;
mod courier;
mod login;
mod machine;
mod reach;

pub use self::account::Account;
pub(super) use self::{bearer::Bearer, login::Login};
