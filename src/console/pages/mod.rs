//! The pages for users who are signed in, and the parts of those pages.
//!
//! `web/routes.rs` gives each handler its address.

pub(crate) mod access;
pub(crate) mod approvals;
pub(crate) mod audit;
pub(crate) mod call;
mod chart;
pub(crate) mod credentials;
pub(crate) mod export;
mod filters;
mod hosts;
mod machine;
pub(crate) mod overview;
pub(crate) mod servers;
pub(crate) mod switches;
pub(crate) mod tool;
mod tool_form;
pub(crate) mod tools;
pub(crate) mod usage;

use axum::response::{IntoResponse, Redirect, Response};

use super::web::{
    AdminRequest, PageError, PageRequest, PageResult, Section, UserRequest, layout, ui,
};

fn redirect(page: &str) -> Response {
    Redirect::to(page).into_response()
}
