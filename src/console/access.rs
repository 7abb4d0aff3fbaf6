//! What every member needs: the entry for their host, their credentials and their calls.

use maud::{Markup, html};
use url::Url;

use super::{
    audit,
    browser::{Fault, Page},
    credentials,
    frame::{self, Section},
    parts,
    visit::{Visit, caller},
};
use crate::hosts::{
    Host,
    install::{Approvals, Entry, Reach, Variable},
};

const TOKEN_VARIABLE: &str = "MCPBAY_TOKEN";
const LATEST_CALLS: u32 = 5;

pub async fn page(v: &Visit<'_>) -> Page {
    let is_complete = v.console.catch_up().await?;
    let (calls, _) = v.console.index.page(v.own_calls(), LATEST_CALLS).await?;
    let (entry, credentials) = (entry(v).await?, credentials::sections(v).await?);
    let content = html! {
        (entry)
        (credentials)
        div.heading {
            h2 { (v.t("My calls", "我的调用")) } a href="calls" { (v.t("Show all", "查看全部")) }
        }
        (parts::indexing_notice(v, is_complete))
        (audit::table(v, &calls))
    };
    let role =
        if v.is_admin() { v.t("Administrator", "管理员") } else { v.t("Member", "成员") };
    Ok(frame::page(
        v,
        Section::Access,
        v.t("My access", "我的访问"),
        parts::badge("", role),
        content,
    ))
}

async fn entry(v: &Visit<'_>) -> Result<Markup, Fault> {
    let Some(access) = v.own_access(v.given("profile")) else { return Ok(html! {}) };
    let host = Host::all().find(|host| host.id() == v.field("host")).unwrap_or(Host::CherryStudio);
    let caller = caller(access);
    let (text, advice) = if v.console.is_companion() {
        let profile =
            v.given("profile").map(|name| format!(" --profile {name}")).unwrap_or_default();
        let advice = v.t("Run this in a terminal.", "请在终端中运行此命令。");
        (format!("mcpbay install {}{profile}", host.id()), advice)
    } else {
        let mut url = Url::parse(&(v.base() + "/mcp"))?;
        url.path_segments_mut().expect("it is an HTTP address").extend(v.given("profile"));
        // Someone from the identity provider is sent there by the host itself.
        let has_token = v.config.users.named(v.user()).is_some();
        let token = has_token.then(|| Variable { name: TOKEN_VARIABLE.into(), value: None });
        let mut entry = Entry::new(Reach::Url { url, token }, &v.config);
        if v.config.servers.iter().any(|server| !server.confirm.is_empty()) {
            let view = &v.listed_seat(&caller).await?.view;
            entry.confirm = Approvals::of(view)?.names(view.is_searched());
        }
        let advice = match (has_token, host.needs_values()) {
            (false, _) => {
                v.t("Paste this into the host's MCP settings.", "将其粘贴到客户端的 MCP 设置中。")
            }
            (_, true) => v.t(
                "Paste this into the host's MCP settings, with your token in place of YOUR-TOKEN.",
                "将其粘贴到客户端的 MCP 设置中，并把 YOUR-TOKEN 换成你的令牌。",
            ),
            (_, false) => v.t(
                "Paste this into the host's MCP settings, and put your token in the variable \
                 MCPBAY_TOKEN.",
                "将其粘贴到客户端的 MCP 设置中，并把你的令牌放入环境变量 MCPBAY_TOKEN。",
            ),
        };
        (entry.snippet(host), advice)
    };

    let names: Vec<_> = Host::all().map(|it| (it, it.to_string())).collect();
    let hosts = names.iter().map(|(it, name)| {
        (v.link("access", &["profile"], &[("host", &it.id())]), &**name, *it == host)
    });
    let profiles = v.config.profiles.keys().filter(|name| v.own_access(Some(name)).is_some());
    let profiles = profiles.map(|name| {
        (
            v.link("access", &["host"], &[("profile", name)]),
            &**name,
            v.profile_of(&caller) == Some(name),
        )
    });
    Ok(html! {
        h2 { (v.t("Connect a host", "连接客户端")) }
        section.card.padded {
            (parts::tabs(hosts))
            @if profiles.clone().next().is_some() {
                div.row { small { (v.t("Profile", "配置档")) } (parts::tabs(profiles)) }
            }
            pre #entry { (text) }
            div.row {
                button data-copy="entry" data-done=(v.t("Copied", "已复制")) hidden {
                    (v.t("Copy", "复制"))
                }
                small { (advice) }
            }
        }
    })
}
