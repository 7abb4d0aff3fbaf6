//! The "My access" page: the config entry for a user's host, their credentials and their calls.

use maud::{Markup, html};
use url::Url;

use super::{PageResult, Section, UserRequest, audit, credentials, layout, ui};
use crate::hosts::{
    Host,
    install::{Approvals, Entry, EntryTransport, Variable},
};

const TOKEN_VARIABLE: &str = "MCPBAY_TOKEN";
const LATEST_CALLS: u32 = 5;

pub(crate) async fn page(req: UserRequest) -> PageResult {
    let is_complete = req.console.update_index().await?;
    let own = req.own_calls_filter(Default::default());
    let (calls, _) = req.console.index.page(own, LATEST_CALLS).await?;
    let (entry, credentials) = (entry(&req).await?, credentials::sections(&req).await?);
    let content = html! {
        (entry)
        (credentials)
        div.heading {
            h2 { (req.t("My calls", "我的调用")) } a href="calls" { (req.t("Show all", "查看全部")) }
        }
        (ui::indexing_notice(&req, is_complete))
        (audit::table(&req, &calls))
    };
    let [admin, member] = req.t(["Administrator", "Member"], ["管理员", "成员"]);
    let role = ui::badge("", if req.is_admin() { admin } else { member });
    Ok(layout::page(&req, Section::Access, req.t("My access", "我的访问"), role, content))
}

/// Renders the section that shows how to connect the chosen host to this gateway.
async fn entry(req: &UserRequest) -> PageResult<Markup> {
    let profile = req.non_empty("profile");
    let Some(access) = req.own_access(profile) else { return Ok(html! {}) };
    let host =
        Host::all().find(|host| host.id() == req.field("host")).unwrap_or(Host::CherryStudio);
    let caller = req.caller_with(access);
    let (text, advice) = if req.console.is_standalone() {
        let profile = profile.map(|name| format!(" --profile {name}")).unwrap_or_default();
        let advice = req.t("Run this in a terminal.", "请在终端中运行此命令。");
        (format!("mcpbay install {}{profile}", host.id()), advice)
    } else {
        let mut url = Url::parse(&(req.base_url() + "/mcp"))?;
        url.path_segments_mut().expect("it is an HTTP address").extend(profile);
        // A user from the identity provider needs no token, because the host logs them in.
        let has_token = req.config.users.named(req.user()).is_some();
        let token = has_token.then(|| Variable { name: TOKEN_VARIABLE.into(), value: None });
        let mut entry = Entry::new(EntryTransport::Url { url, token }, &req.config);
        if req.config.servers.iter().any(|server| !server.confirm.is_empty()) {
            let view = &req.bind_listed(&caller).await?.view;
            entry.confirm = Approvals::of(view)?.names(view.is_searched());
        }
        let advice = match (has_token, host.needs_values()) {
            (false, _) => {
                req.t("Paste this into the host's MCP settings.", "将其粘贴到客户端的 MCP 设置中。")
            }
            (_, true) => req.t(
                "Paste this into the host's MCP settings, with your token in place of YOUR-TOKEN.",
                "将其粘贴到客户端的 MCP 设置中，并把 YOUR-TOKEN 换成你的令牌。",
            ),
            (_, false) => req.t(
                "Paste this into the host's MCP settings, and put your token in the variable \
                 MCPBAY_TOKEN.",
                "将其粘贴到客户端的 MCP 设置中，并把你的令牌放入环境变量 MCPBAY_TOKEN。",
            ),
        };
        (entry.snippet(host), advice)
    };

    let names: Vec<_> = Host::all().map(|it| (it, it.to_string())).collect();
    let hosts = names.iter().map(|(it, name)| {
        (req.link("access", &["profile"], &[("host", &it.id())]), &**name, *it == host)
    });
    let profiles = req.config.profiles.keys().filter(|name| req.own_access(Some(name)).is_some());
    let profiles = profiles.map(|name| {
        let link = req.link("access", &["host"], &[("profile", name)]);
        (link, &**name, req.profile_of(&caller) == Some(name))
    });
    Ok(html! {
        h2 { (req.t("Connect a host", "连接客户端")) }
        section.card.padded {
            (ui::tabs(hosts))
            @if profiles.clone().next().is_some() {
                div.row { small { (req.t("Profile", "配置档")) } (ui::tabs(profiles)) }
            }
            pre #entry { (text) }
            div.row {
                button data-copy="entry" data-done=(req.t("Copied", "已复制")) hidden {
                    (req.t("Copy", "复制"))
                }
                small { (advice) }
            }
        }
    })
}
