//! The three ways in: the link printed at start, a user's token, and the identity provider.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

use super::{
    browser::{Browser, Fault, Page},
    frame, parts,
    sessions::{self, Proof, random_key},
};
use crate::{
    audit::Source,
    endpoint::http::auth::{Credential, Login},
};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
/// The link works once, so its holder has no other way back in.
const LOCAL_SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const LOGIN_COOKIE: &str = "login";
const LOGIN_TIME: Duration = Duration::from_secs(15 * 60);

pub fn page(b: &Browser, Fault { status, message }: Fault) -> Response {
    let is_team = !b.console.is_companion() && b.auth.is_required(&b.config);
    let has_provider = b.config.oidc.as_ref().is_some_and(|it| it.console_client_id.is_some());
    let title = b.t("Sign in", "登录");
    let body = html! {
        main.gate {
            (frame::brand())
            section.card.padded {
                h1 { (title) }
                @if !message.is_empty() { (parts::alert(&message)) }
                @if is_team {
                    @if has_provider {
                        a.button.primary href="oidc" {
                            (b.t("Sign in with your organization", "使用组织账号登录"))
                        }
                    }
                    form.stack method="post" action="sign-in" {
                        label {
                            (b.t("Your token", "你的令牌"))
                            input type="password" name="token" required
                                autocomplete="current-password";
                        }
                        button.primary[!has_provider] { (title) }
                    }
                    p.muted {
                        (b.t(
                            "It is the token that your hosts use. An administrator can give you \
                             one.",
                            "即你的客户端所用的令牌，可向管理员索取。",
                        ))
                    }
                } @else {
                    p {
                        (b.t(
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
    (status, frame::document(b, title, body)).into_response()
}

pub async fn by_link(b: &Browser) -> Page {
    if !b.console.sessions.redeem(b.field("key")) {
        return Err(refuse(
            b,
            b.t(
                "This link has been used, or is from an earlier start.",
                "此链接已被使用，或来自之前的启动。",
            ),
        ));
    }
    open(b, &Credential::None, Proof::Link, LOCAL_SESSION_LIFE).await
}

pub async fn by_token(b: &Browser) -> Page {
    let token = b.field("token").trim();
    with_token(b, token.strip_prefix("Bearer ").unwrap_or(token)).await
}

pub async fn to_provider(b: &Browser) -> Page {
    let verifier = random_key();
    let address = login(b, &verifier)?.begin().await?;
    Ok((b.set_cookie(LOGIN_COOKIE, &verifier, LOGIN_TIME), Redirect::to(address.as_str()))
        .into_response())
}

pub async fn from_provider(b: &Browser) -> Page {
    let login = b.cookie(LOGIN_COOKIE).map(|verifier| login(b, verifier)).transpose()?;
    let Some(login) = login.filter(|login| login.state() == b.field("state")) else {
        return Err(refuse(
            b,
            b.t(
                "This login was not begun in this browser, or too long ago.",
                "此次登录不是在本浏览器中发起的，或已超时。",
            ),
        ));
    };
    match b.given("code") {
        Some(code) => {
            let signed_in = with_token(b, &login.finish(code).await?).await?;
            Ok((b.set_cookie(LOGIN_COOKIE, "", Duration::ZERO), signed_in).into_response())
        }
        None => Err(refuse(b, format!("{} {}", b.field("error"), b.field("error_description")))),
    }
}

pub async fn sign_out(b: &Browser) -> Page {
    b.console
        .sessions
        .close(b.cookie(sessions::COOKIE).unwrap_or_default())
        .await
        .map_err(|error| b.no_store(&error))?;
    Ok((b.set_cookie(sessions::COOKIE, "", Duration::ZERO), Redirect::to("./")).into_response())
}

fn login<'a>(b: &'a Browser, verifier: &'a str) -> Result<Login<'a>, Fault> {
    let none = || {
        Fault::bad_request(
            b.t("This gateway has no identity provider.", "此网关未配置身份提供方。"),
        )
    };
    let oidc = b.config.oidc.as_ref().ok_or_else(none)?;
    Ok(Login { oidc, redirect_url: b.base() + "/console/signed-in", verifier })
}

async fn with_token(b: &Browser, token: &str) -> Page {
    let credential = b.auth.credential(token, &b.config).await;
    let credential = credential.map_err(|denial| refuse(b, denial))?;
    let proof = match credential {
        Credential::Token(hash) => Proof::Token(hash.to_hex()),
        _ => Proof::Signed(token.to_owned()),
    };
    open(b, &credential, proof, SESSION_LIFE).await
}

async fn open(b: &Browser, credential: &Credential, proof: Proof, life: Duration) -> Page {
    let user = b.admit(credential).map_err(|denial| refuse(b, denial))?.user.name;
    let (source, detail) = (Source::User(user.clone()), format!("from {}", b.peer()));
    b.gateway().journal.event_from(&source, "console_sign_in", &detail);
    let key =
        b.console.sessions.open(&user, proof, life).await.map_err(|error| b.no_store(&error))?;
    Ok((b.set_cookie(sessions::COOKIE, &key, life), Redirect::to("./")).into_response())
}

fn refuse(b: &Browser, why: impl ToString) -> Fault {
    let fault = Fault::new(StatusCode::UNAUTHORIZED, why);
    let detail = format!("{} (console, from {})", fault.message, b.peer());
    b.gateway().journal.event_from(&Source::peer(b.peer().parse().ok()), "login_refused", &detail);
    fault
}
