//! The pages for users who are signed in, and the parts of those pages.
//!
//! `web/routes.rs` gives each handler its address.

pub mod access;
pub mod approvals;
pub mod audit;
pub mod call;
mod chart;
pub mod credentials;
pub mod export;
mod filters;
mod machine;
pub mod overview;
pub mod servers;
pub mod switches;
pub mod tool;
mod tool_form;
pub mod tools;
pub mod usage;

use axum::response::{IntoResponse, Redirect, Response};

use super::web::{
    AdminRequest, PageError, PageRequest, PageResult, Section, UserRequest, layout, ui,
};

fn redirect(page: &str) -> Response {
    Redirect::to(page).into_response()
}
