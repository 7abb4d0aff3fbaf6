//! A user's own secrets, which can be set but never read, and their logins to servers.

use std::sync::Arc;

use axum::{http::header, response::IntoResponse};
use indexmap::IndexMap;
use maud::{Markup, html};
use url::Url;

use super::{PageError, PageResult, Section, UserRequest, layout, redirect, ui};
use crate::{
    admin,
    config::{Backend, Config, Scope},
    credentials::Keyring,
};

/// Renders the "My secrets" and "My logins" sections of the access page.
pub(crate) async fn sections(req: &UserRequest) -> PageResult<Markup> {
    let (keyring, servers) = (keyring(req), own_servers(req).await?);
    // The credentials are applied first, so that what this page shows as set is also in use.
    keyring.read().await?;
    req.console.app.credentials.apply().await;
    let stored: IndexMap<_, _> = keyring.secrets_of(req.user()).await?.into_iter().collect();
    let mut secrets = wanted_secrets(&req.config, &servers);
    for name in stored.keys() {
        secrets.entry(name).or_default();
    }
    let secrets = html! { @for (name, servers) in secrets { tr {
        td.main { span.mono { (name) } p.muted { (servers.join(", ")) } }
        td { @match stored.get(name) {
            Some(Some(_)) => (ui::badge("good", req.t("Set", "已设置"))),
            Some(None) => (ui::badge("bad", req.t("Unreadable", "无法解密"))),
            None => (ui::badge("warn", req.t("Missing", "未设置"))),
        } }
        td { form.row.end method="post" action="secret" {
            (ui::hidden("name", name))
            @if !servers.is_empty() {
                input type="password" name="value" required autocomplete="new-password"
                    aria-label=(name) placeholder=(req.t("New value", "新的值"));
                button { (req.t("Save", "保存")) }
            }
            @if stored.contains_key(name) {
                button.quiet name="remove" value="1" formnovalidate { (req.t("Remove", "删除")) }
            }
        } }
    } } };
    let logins = html! { @for server in servers.iter().filter(|server| may_log_in(req, server)) {
        @if let Some(is_logged_in) = keyring.is_logged_in(server, req.user()) {
            (login_row(req, server, is_logged_in))
        }
    } };
    let state = req.t("State", "状态");
    Ok(html! {
        h2 #secrets { (req.t("My secrets", "我的密钥")) }
        (ui::table(
            &[req.t("Secret", "密钥"), state, ""],
            secrets,
            req.t("None of your servers needs a secret from you.", "你的服务器都不需要你提供密钥。"),
        ))
        h2 #logins { (req.t("My logins", "我的授权")) }
        (ui::table(
            &[req.t("Server", "服务器"), state, ""],
            logins,
            req.t("None of your servers takes a login.", "你的服务器都不需要登录授权。"),
        ))
    })
}

fn login_row(req: &UserRequest, server: &Backend, is_logged_in: bool) -> Markup {
    html! { tr {
        td.main {
            (server.name)
            @if server.scope == Scope::Shared {
                p.muted { (req.t("One login serves all users.", "一次登录，所有用户共用。")) }
            }
        }
        td {
            @if is_logged_in {
                (ui::badge("good", req.t("Connected", "已连接")))
            } @else {
                (ui::badge("", req.t("Not connected", "未连接")))
            }
        }
        td { form.row.end method="post" action="connect" {
            (ui::hidden("server", &server.name))
            @if is_logged_in {
                button { (req.t("Reconnect", "重新连接")) }
                button.quiet formaction="disconnect" { (req.t("Disconnect", "断开")) }
            } @else {
                button.primary { (req.t("Connect", "连接")) }
            }
        } }
    } }
}

/// Sets or removes one of the user's secrets.
pub(crate) async fn change_secret(req: UserRequest) -> PageResult {
    let (journal, user, name) = (&req.gateway().journal, req.user(), req.field("name"));
    if req.non_empty("remove").is_some() {
        admin::secrets::remove(keyring(&req), journal, user, name).await?;
    } else if wanted_secrets(&req.config, &own_servers(&req).await?).contains_key(name) {
        journal.check_share(user).map_err(PageError::bad_request)?;
        let set = admin::secrets::set(keyring(&req), journal, user, name, req.field("value"));
        set.await.map_err(PageError::bad_request)?;
    } else {
        return Err(req.not_found());
    }
    Ok(redirect("access#secrets"))
}

/// Begins an OAuth login to a server.
pub(crate) async fn connect(req: UserRequest) -> PageResult {
    let account = keyring(&req).account(&req.config, login_server(&req).await?, req.user()).await?;
    let back = req.base_url() + "/console/connected";
    if let Some(other) = account.redirect_url().filter(|url| *url != back) {
        return Err(PageError::bad_request(req.t(
            format!(
                "This server's `redirect_url` is {other}. Use `mcpbay login`, or change it to \
                 {back}."
            ),
            format!(
                "此服务器的 `redirect_url` 是 {other}。请使用 `mcpbay login`，或将其改为 {back}。"
            ),
        )));
    }
    req.gateway().journal.check_share(req.user()).map_err(PageError::bad_request)?;
    let address = account.begin_login(req.user(), &back).await?;
    // This is a page and not a redirect, because the content security policy does not let a form
    // be redirected to another site.
    let link = html! { p { a.button.primary href=(address) { (req.t("Continue", "继续")) } } };
    let title = req.t("On to the login", "正在前往登录");
    let page = layout::page(&req, Section::Access, title, html! {}, link);
    Ok(([(header::REFRESH, format!("0; url={address}"))], page).into_response())
}

/// Handles the redirect back from the authorization server.
pub(crate) async fn connected(req: UserRequest) -> PageResult {
    let (keyring, journal) = (keyring(&req), &req.gateway().journal);
    let callback = Url::parse(&format!("{}{}", req.base_url(), req.head.uri))?;
    let finished = admin::logins::finish(keyring, journal, &req.config, req.user(), &callback);
    if !finished.await.map_err(PageError::bad_request)? {
        let message =
            req.t("This answers no login that you have begun.", "这不是你发起的登录的回应。");
        return Err(PageError::bad_request(message));
    }
    Ok(redirect("access#logins"))
}

pub(crate) async fn disconnect(req: UserRequest) -> PageResult {
    let (server, journal) = (login_server(&req).await?, &req.gateway().journal);
    admin::logins::log_out(keyring(&req), journal, &req.config, server, req.user()).await?;
    Ok(redirect("access#logins"))
}

fn keyring(req: &UserRequest) -> &Arc<Keyring> {
    &req.console.app.credentials.keyring
}

/// Returns the servers that are reachable under any of the user's profiles.
async fn own_servers(req: &UserRequest) -> PageResult<Vec<Arc<Backend>>> {
    let mut servers = IndexMap::new();
    for access in req.own_accesses() {
        for instance in req.bind(&req.caller_with(access)).await?.reachable() {
            servers.insert(instance.backend.name.clone(), instance.backend.clone());
        }
    }
    Ok(servers.into_values().collect())
}

/// Maps each secret that one of the `own` servers needs to the names of those servers.
fn wanted_secrets<'c>(config: &'c Config, own: &[Arc<Backend>]) -> IndexMap<&'c str, Vec<&'c str>> {
    let mut wanted = config.servers_by_user_secret();
    wanted.retain(|_, servers| {
        servers.retain(|name| own.iter().any(|server| *server.name == **name));
        !servers.is_empty()
    });
    wanted
}

/// Only an administrator may log in to a shared server, since that login serves all users.
fn may_log_in(req: &UserRequest, server: &Backend) -> bool {
    req.is_admin() || server.scope != Scope::Shared
}

/// Returns the server that the request names, if this user may change its login.
async fn login_server(req: &UserRequest) -> PageResult<&str> {
    let name = req.field("server");
    match own_servers(req).await?.iter().find(|server| *server.name == *name) {
        Some(server) if may_log_in(req, server) => Ok(name),
        Some(_) => Err(req.forbidden()),
        None => Err(req.not_found()),
    }
}
