//! Which page a request is for, who may have it, and what every response carries.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{any, get},
};

use super::{
    Console, access, approvals, audit,
    browser::{Browser, Fault, Page},
    call, credentials, export, frame, overview, quota, servers, sign_in, switches, tools, trial,
    usage,
    visit::Visit,
};
use crate::endpoint::http::auth::Authenticator;

const SAFEGUARDS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
         media-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; \
         frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

impl Console {
    pub fn routes(self, auth: Arc<Authenticator>) -> Router {
        let console = Arc::new(self);
        let pages = any(move |request: Request| async move {
            let response = match quota::read(console, auth, request).await {
                Ok((browser, _form)) => respond(&browser).await,
                Err(status) => status.into_response(),
            };
            (SAFEGUARDS, response)
        });
        let entrance = get(async || Redirect::to("console/"));
        Router::new()
            .route("/", entrance.clone())
            .route("/console", entrance)
            .route("/console/", pages.clone())
            .route("/console/{page}", pages)
    }
}

async fn respond(browser: &Browser) -> Response {
    let asset =
        |kind, text: &'static str| Ok(([(header::CONTENT_TYPE, kind)], text).into_response());
    let page = match browser.request() {
        (method, _) if method != "GET" && !browser.is_same_origin() => Err(Fault::new(
            StatusCode::FORBIDDEN,
            browser.t(
                "Changes are taken only from the console's own pages.",
                "只接受来自控制台页面的更改。",
            ),
        )),
        ("GET", "console.css") => asset("text/css; charset=utf-8", include_str!("console.css")),
        ("GET", "console.js") => {
            asset("text/javascript; charset=utf-8", include_str!("console.js"))
        }
        ("GET", "icon.svg") => asset("image/svg+xml", include_str!("icon.svg")),
        ("GET", "enter") => sign_in::by_link(browser).await,
        ("POST", "sign-in") => sign_in::by_token(browser).await,
        ("GET", "oidc") => sign_in::to_provider(browser).await,
        ("GET", "signed-in") => sign_in::from_provider(browser).await,
        ("POST", "sign-out") => sign_in::sign_out(browser).await,
        _ => match Visit::of(browser).await {
            Ok(visit) => {
                let page = quota::within_share(&visit, signed_in(&visit)).await;
                return page.unwrap_or_else(|fault| frame::fault(&visit, fault));
            }
            Err(fault) => Err(fault),
        },
    };
    page.unwrap_or_else(|fault| sign_in::page(browser, fault))
}

async fn signed_in(visit: &Visit<'_>) -> Page {
    match visit.request() {
        ("GET", "tools") => tools::list(visit).await,
        ("GET" | "POST", "tool") => trial::page(visit).await,
        ("GET", "access") => access::page(visit).await,
        ("GET", "calls") => audit::own_calls(visit).await,
        ("GET", "calls.csv") => export::csv(visit).await,
        ("GET", "call") => call::page(visit).await,
        ("POST", "secret") => credentials::change_secret(visit).await,
        ("POST", "connect") => credentials::connect(visit).await,
        ("GET", "connected") => credentials::connected(visit).await,
        ("POST", "disconnect") => credentials::disconnect(visit).await,
        ("GET", "") if !visit.is_admin() => Ok(Redirect::to("access").into_response()),

        // All that follows is for administrators.
        _ if !visit.is_admin() => Err(visit.forbidden()),
        ("GET", "") => overview::page(visit).await,
        ("POST", "restart") => servers::restart(visit).await,
        ("POST", "switch") => switches::turn(visit).await,
        ("GET", "approvals") => approvals::page(visit).await,
        ("POST", "approve") => approvals::approve(visit).await,
        ("GET", "audit") => audit::all_calls(visit).await,
        ("GET", "events") => audit::events(visit).await,
        ("GET", "usage") => usage::page(visit).await,
        _ => Err(visit.not_found()),
    }
}
