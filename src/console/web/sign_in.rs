//! The three ways to sign in: the link printed at start, a user's token, and the identity provider.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

use super::{
    PageError, PageRequest, PageResult, layout,
    sessions::{self, SessionCredential, random_key},
    ui,
};
use crate::{
    audit::Source,
    endpoint::auth::{Credential, Login},
};

const LOGIN_COOKIE: &str = "login";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Renders the sign-in page, with the status and the message of an error.
pub(crate) fn page(req: &PageRequest, PageError { status, message }: PageError) -> Response {
    let is_team = !req.console.is_standalone() && req.auth.is_required(&req.config);
    let has_provider = req.config.oidc.as_ref().is_some_and(|it| it.console_client_id.is_some());
    let title = req.t("Sign in", "登录");
    let body = html! {
        main.sign-in {
            (layout::brand())
            section.card.padded {
                h1 { (title) }
                @if !message.is_empty() { (ui::alert(&message)) }
                @if is_team {
                    @if has_provider {
                        a.button.primary href="oidc" {
                            (req.t("Sign in with your organization", "使用组织账号登录"))
                        }
                    }
                    form.stack method="post" action="sign-in" {
                        label {
                            (req.t("Your token", "你的令牌"))
                            input type="password" name="token" required
                                autocomplete="current-password";
                        }
                        button.primary[!has_provider] { (title) }
                    }
                    p.muted {
                        (req.t(
                            "It is the token that your hosts use. An administrator can give you \
                             one.",
                            "即你的客户端所用的令牌，可向管理员索取。",
                        ))
                    }
                } @else {
                    p {
                        (req.t(
                            "Open the link that the gateway printed when it started. It works \
                             once. For a new one, restart the gateway or run:",
                            "请打开网关启动时打印的链接，该链接只能使用一次。如需新链接，请重启网关或运行：",
                        ))
                    }
                    pre { "mcpbay console" }
                }
            }
        }
    };
    (status, layout::document(req, title, body)).into_response()
}

pub(crate) async fn by_link(req: PageRequest) -> PageResult {
    if !req.console.sessions.redeem_link_key(req.field("key")) {
        let message = req.t(
            "This link has been used, or is from an earlier start.",
            "此链接已被使用，或来自之前的启动。",
        );
        return Err(refuse(&req, message));
    }
    sign_in(&req, &Credential::None, SessionCredential::Link).await
}

pub(crate) async fn by_token(req: PageRequest) -> PageResult {
    let token = req.field("token").trim();
    with_token(&req, token.strip_prefix("Bearer ").unwrap_or(token)).await
}

/// Redirects to the identity provider's login page.
pub(crate) async fn to_provider(req: PageRequest) -> PageResult {
    let verifier = random_key();
    let address = login(&req, &verifier)?.begin().await?;
    let cookie = req.set_cookie(LOGIN_COOKIE, &verifier, LOGIN_TIMEOUT);
    Ok((cookie, Redirect::to(address.as_str())).into_response())
}

/// Handles the redirect back from the identity provider.
pub(crate) async fn from_provider(req: PageRequest) -> PageResult {
    let login = req.cookie(LOGIN_COOKIE).map(|verifier| login(&req, verifier)).transpose()?;
    let Some(login) = login.filter(|login| login.state() == req.field("state")) else {
        let message = req.t(
            "This login was not begun in this browser, or too long ago.",
            "此次登录不是在本浏览器中发起的，或已超时。",
        );
        return Err(refuse(&req, message));
    };
    let Some(code) = req.non_empty("code") else {
        let [error, description] = ["error", "error_description"].map(|name| req.field(name));
        return Err(refuse(&req, format!("{error} {description}")));
    };
    let signed_in = with_token(&req, &login.finish(code).await?).await?;
    Ok((req.set_cookie(LOGIN_COOKIE, "", Duration::ZERO), signed_in).into_response())
}

pub(crate) async fn sign_out(req: PageRequest) -> PageResult {
    let key = req.cookie(sessions::COOKIE).unwrap_or_default();
    req.console.sessions.close(key).await.map_err(|error| req.store_error(&error))?;
    Ok((req.set_cookie(sessions::COOKIE, "", Duration::ZERO), Redirect::to("./")).into_response())
}

fn login<'a>(req: &'a PageRequest, verifier: &'a str) -> PageResult<Login<'a>> {
    let message = req.t("This gateway has no identity provider.", "此网关未配置身份提供方。");
    let oidc = req.config.oidc.as_ref().ok_or(PageError::bad_request(message))?;
    Ok(Login { oidc, redirect_url: req.base_url() + "/console/signed-in", verifier })
}

async fn with_token(req: &PageRequest, token: &str) -> PageResult {
    let credential = req.auth.credential(token, &req.config).await;
    let credential = credential.map_err(|error| refuse(req, error))?;
    let stored = match credential {
        Credential::Token(hash) => SessionCredential::Token(hash.to_hex()),
        _ => SessionCredential::Signed(token.to_owned()),
    };
    sign_in(req, &credential, stored).await
}

async fn sign_in(req: &PageRequest, given: &Credential, stored: SessionCredential) -> PageResult {
    let user = req.member_for(given).map_err(|error| refuse(req, error))?.user.name;
    let (source, detail) = (Source::User(user.clone()), format!("from {}", req.peer_ip()));
    req.gateway().journal.event_from(&source, "console_sign_in", &detail);
    let ttl = stored.ttl();
    let key = req.console.sessions.open(&user, stored).await;
    let key = key.map_err(|error| req.store_error(&error))?;
    Ok((req.set_cookie(sessions::COOKIE, &key, ttl), Redirect::to("./")).into_response())
}

/// Records a refused sign-in in the audit log, and returns its error.
fn refuse(req: &PageRequest, why: impl ToString) -> PageError {
    let error = PageError::new(StatusCode::UNAUTHORIZED, why);
    let detail = format!("{} (console, from {})", error.message, req.peer_ip());
    let source = Source::peer(req.peer_ip().parse().ok());
    req.gateway().journal.event_from(&source, "login_refused", &detail);
    error
}
