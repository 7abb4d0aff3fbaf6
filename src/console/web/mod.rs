//! What all pages have in common: routing, sign-in, per-user limits and the layout.
//!
//! The argument of a handler says who may open its page: [`PageRequest`] for anyone,
//! [`UserRequest`] for a user who is signed in, and [`AdminRequest`] for an administrator.

mod error;
mod extract;
pub(crate) mod layout;
mod quota;
mod request;
mod routes;
mod sessions;
mod sign_in;
pub(crate) mod ui;
mod user;

pub(crate) use self::{
    error::{PageError, PageResult},
    extract::AdminRequest,
    layout::Section,
    request::{PageRequest, RouterState},
    sessions::Sessions,
    user::UserRequest,
};
