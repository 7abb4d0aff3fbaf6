//! A member's own secrets, which can be set and never read, and their logins to servers.

use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, Redirect},
};
use indexmap::IndexMap;
use maud::{Markup, html};
use url::Url;

use super::{
    browser::{Fault, Page},
    frame::{self, Section},
    parts,
    visit::{Visit, caller},
};
use crate::{
    config::{Backend, Scope},
    upstream::Keyring,
};

pub async fn sections(v: &Visit<'_>) -> Result<Markup, Fault> {
    let (keyring, servers) = (keyring(v), own_servers(v).await?);
    // What this page shows as set is then in use.
    keyring.read().await?;
    v.gateway().apply_credentials().await;
    let stored: IndexMap<_, _> = keyring.secrets_of(v.user()).await?.into_iter().collect();
    let mut secrets = wanted_secrets(v, &servers);
    for name in stored.keys() {
        secrets.entry(name).or_default();
    }
    let secrets = html! { @for (name, servers) in secrets { tr {
        td.main { span.mono { (name) } p.muted { (servers.join(", ")) } }
        td { @match stored.get(name) {
            Some(Some(_)) => (parts::badge("good", v.t("Set", "已设置"))),
            Some(None) => (parts::badge("bad", v.t("Unreadable", "无法解密"))),
            None => (parts::badge("warn", v.t("Missing", "未设置"))),
        } }
        td { form.row.end method="post" action="secret" {
            (parts::hidden("name", name))
            @if !servers.is_empty() {
                input type="password" name="value" required autocomplete="new-password"
                    aria-label=(name) placeholder=(v.t("New value", "新的值"));
                button { (v.t("Save", "保存")) }
            }
            @if stored.contains_key(name) {
                button.quiet name="remove" value="1" formnovalidate { (v.t("Remove", "删除")) }
            }
        } }
    } } };
    let logins = html! { @for server in servers.iter().filter(|server| may_log_in(v, server)) {
        @if let Some(is_logged_in) = keyring.is_logged_in(server, v.user()) {
            (login(v, server, is_logged_in))
        }
    } };
    let state = v.t("State", "状态");
    Ok(html! {
        h2 #secrets { (v.t("My secrets", "我的密钥")) }
        (parts::table(
            &[v.t("Secret", "密钥"), state, ""],
            secrets,
            v.t("None of your servers needs a secret from you.", "你的服务器都不需要你提供密钥。"),
        ))
        h2 #logins { (v.t("My logins", "我的授权")) }
        (parts::table(
            &[v.t("Server", "服务器"), state, ""],
            logins,
            v.t("None of your servers takes a login.", "你的服务器都不需要登录授权。"),
        ))
    })
}

fn login(v: &Visit, server: &Backend, is_logged_in: bool) -> Markup {
    html! { tr {
        td.main {
            (server.name)
            @if server.scope == Scope::Shared {
                p.muted { (v.t("One login serves all users.", "一次登录，所有用户共用。")) }
            }
        }
        td {
            @if is_logged_in {
                (parts::badge("good", v.t("Connected", "已连接")))
            } @else {
                (parts::badge("", v.t("Not connected", "未连接")))
            }
        }
        td { form.row.end method="post" action="connect" {
            (parts::hidden("server", &server.name))
            @if is_logged_in {
                button { (v.t("Reconnect", "重新连接")) }
                button.quiet formaction="disconnect" { (v.t("Disconnect", "断开")) }
            } @else {
                button.primary { (v.t("Connect", "连接")) }
            }
        } }
    } }
}

pub async fn change_secret(v: &Visit<'_>) -> Page {
    let (name, back) = (v.field("name"), "access#secrets");
    if v.given("remove").is_some() {
        if !keyring(v).remove_secret(v.user(), name).await? {
            return Ok(Redirect::to(back).into_response());
        }
        return v.changed("secret_removed", name, back);
    }
    if !wanted_secrets(v, &own_servers(v).await?).contains_key(name) {
        return Err(v.not_found());
    }
    v.gateway().journal.check_share(v.user()).map_err(Fault::bad_request)?;
    keyring(v).set_secret(v.user(), name, v.field("value")).await.map_err(Fault::bad_request)?;
    v.changed("secret_set", name, back)
}

pub async fn connect(v: &Visit<'_>) -> Page {
    let account = keyring(v).account(&v.config, login_server(v).await?, v.user()).await?;
    let back = v.base() + "/console/connected";
    if let Some(other) = account.redirect_url().filter(|url| *url != back) {
        return Err(Fault::bad_request(v.t(
            format!(
                "This server's `redirect_url` is {other}. Use `mcpbay login`, or change it to \
                 {back}."
            ),
            format!(
                "此服务器的 `redirect_url` 是 {other}。请使用 `mcpbay login`，或将其改为 {back}。"
            ),
        )));
    }
    v.gateway().journal.check_share(v.user()).map_err(Fault::bad_request)?;
    let address = account.begin_login(v.user(), &back).await?;
    // The content security policy lets no form be redirected to another site.
    let link = html! { p { a.button.primary href=(address) { (v.t("Continue", "继续")) } } };
    let page =
        frame::page(v, Section::Access, v.t("On to the login", "正在前往登录"), html! {}, link);
    Ok(([(header::REFRESH, format!("0; url={address}"))], page).into_response())
}

pub async fn connected(v: &Visit<'_>) -> Page {
    let answer = Url::parse(&format!("{}{}", v.base(), v.head.uri))?;
    let finished = keyring(v).finish_login(&v.config, v.user(), &answer).await;
    let stray = v.t("This answers no login that you have begun.", "这不是你发起的登录的回应。");
    let account = finished.map_err(Fault::bad_request)?.ok_or(Fault::bad_request(stray))?;
    v.changed("logged_in", &account.server, "access#logins")
}

pub async fn disconnect(v: &Visit<'_>) -> Page {
    let server = login_server(v).await?;
    if !keyring(v).log_out(&v.config, server, v.user()).await? {
        return Ok(Redirect::to("access#logins").into_response());
    }
    v.changed("logged_out", server, "access#logins")
}

fn keyring<'v>(v: &'v Visit) -> &'v Arc<Keyring> {
    v.gateway().catalog.pool.keyring()
}

/// Those of which any of their profiles may show something.
async fn own_servers(v: &Visit<'_>) -> Result<Vec<Arc<Backend>>, Fault> {
    let mut servers = IndexMap::new();
    for access in v.own_accesses() {
        for instance in v.seat(&caller(access)).await?.reachable() {
            servers.insert(instance.backend.name.clone(), instance.backend.clone());
        }
    }
    Ok(servers.into_values().collect())
}

fn wanted_secrets<'v>(v: &'v Visit, own: &[Arc<Backend>]) -> IndexMap<&'v str, Vec<&'v str>> {
    let mut wanted = v.config.users_of_secrets();
    wanted.retain(|_, servers| {
        servers.retain(|name| own.iter().any(|server| *server.name == **name));
        !servers.is_empty()
    });
    wanted
}

/// A shared server's login serves everyone.
fn may_log_in(v: &Visit, server: &Backend) -> bool {
    v.is_admin() || server.scope != Scope::Shared
}

/// The server that the request names, if its login is this user's to change.
async fn login_server<'v>(v: &'v Visit<'_>) -> Result<&'v str, Fault> {
    let name = v.field("server");
    match own_servers(v).await?.iter().find(|server| *server.name == *name) {
        Some(server) if may_log_in(v, server) => Ok(name),
        Some(_) => Err(v.forbidden()),
        None => Err(v.not_found()),
    }
}
