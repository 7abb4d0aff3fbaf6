//! The console's routes, and the middleware that each request for a page passes through.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderName, Method, StatusCode, header},
    middleware::{Next, from_fn_with_state, map_response},
    response::{IntoResponse, Redirect, Response, Result},
    routing::{any, get},
};

use super::{
    AdminRequest, PageError, PageResult, RouterState, UserRequest, extract::SignedIn, layout,
    quota, sign_in,
};
use crate::{
    console::{Console, pages::*},
    endpoint::auth::Authenticator,
};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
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

const CSS: &str = include_str!("../assets/console.css");
const SCRIPT: &str = include_str!("../assets/console.js");
const ICON: &str = include_str!("../assets/icon.svg");

impl Console {
    pub(crate) fn routes(self, auth: Arc<Authenticator>) -> Router {
        // A page treats every method that it does not add as an unknown page. That includes HEAD,
        // which axum would pass to the GET handler, where it could use up the sign-in link.
        let page = || any(unknown_page).head(unknown_page);
        let asset = |kind: &'static str, text: &'static str| {
            page().get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
        };
        let to_console = get(async || Redirect::to("console/"));
        Router::new()
            .route("/console/console.css", asset("text/css; charset=utf-8", CSS))
            .route("/console/console.js", asset("text/javascript; charset=utf-8", SCRIPT))
            .route("/console/icon.svg", asset("image/svg+xml", ICON))
            .route("/console/enter", page().get(sign_in::by_link))
            .route("/console/sign-in", page().post(sign_in::by_token))
            .route("/console/oidc", page().get(sign_in::to_provider))
            .route("/console/signed-in", page().get(sign_in::from_provider))
            .route("/console/sign-out", page().post(sign_in::sign_out))
            .route("/console/", page().get(home))
            .route("/console/tools", page().get(tools::list))
            .route("/console/tool", page().get(tool::page).post(tool::page))
            .route("/console/access", page().get(access::page))
            .route("/console/calls", page().get(audit::own_calls))
            .route("/console/calls.csv", page().get(export::csv))
            .route("/console/call", page().get(call::page))
            .route("/console/secret", page().post(credentials::change_secret))
            .route("/console/connect", page().post(credentials::connect))
            .route("/console/connected", page().get(credentials::connected))
            .route("/console/disconnect", page().post(credentials::disconnect))
            .route("/console/restart", page().post(servers::restart))
            .route("/console/switch", page().post(switches::switch_tool))
            .route("/console/approvals", page().get(approvals::page))
            .route("/console/approve", page().post(approvals::approve))
            .route("/console/audit", page().get(audit::all_calls))
            .route("/console/events", page().get(audit::events))
            .route("/console/usage", page().get(usage::page))
            .route("/console/{page}", page())
            .route_layer(from_fn_with_state((Arc::new(self), auth), serve_page))
            .route_layer(map_response(async |response: Response| (SECURITY_HEADERS, response)))
            .route("/", to_console.clone())
            .route("/console", to_console)
    }
}

/// Reads the form, checks the origin and runs the handler. Then it charges the page to its user,
/// or renders the error: in the usual layout for a user, and on the sign-in page for anyone else.
async fn serve_page(state: State<RouterState>, request: Request, next: Next) -> Result<Response> {
    let (req, _form_reservation) = quota::read_request(&state, request).await?;
    if req.head.method != Method::GET && !req.is_same_origin() {
        let message = req.t(
            "Changes are taken only from the console's own pages.",
            "只接受来自控制台页面的更改。",
        );
        return Ok(sign_in::page(&req, PageError::new(StatusCode::FORBIDDEN, message)));
    }
    let (mut head, signed_in) = ((*req.head).clone(), SignedIn::default());
    head.extensions.insert(req.clone());
    head.extensions.insert(signed_in.clone());
    let mut response = next.run(Request::from_parts(head, Body::empty())).await;
    Ok(match (response.extensions_mut().remove::<PageError>(), signed_in.get()) {
        (None, None) => response,
        (None, Some((req, _))) => {
            quota::charge(req, response).await.unwrap_or_else(|error| layout::error(req, error))
        }
        (Some(error), None) => sign_in::page(&req, error),
        (Some(error), Some((req, _))) => layout::error(req, error),
    })
}

/// The start page: the overview for an administrator, and "My access" for other users.
async fn home(req: UserRequest) -> PageResult {
    match AdminRequest::new(req) {
        Ok(req) => overview::page(req).await,
        Err(_) => Ok(Redirect::to("access").into_response()),
    }
}

/// Only an administrator is told that a page does not exist. Other users get status 403.
async fn unknown_page(req: AdminRequest) -> PageError {
    req.not_found()
}
