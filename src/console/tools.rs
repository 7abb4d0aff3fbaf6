//! The catalog, as one profile sees it.

use maud::{Markup, html};

use super::{
    browser::{Fault, Page},
    frame::{self, Section},
    parts, switches,
    visit::Visit,
};
use crate::{
    audit::printable,
    catalog::{Hidden, Item, View, approximate_tokens},
    gateway::Caller,
    wire::{Json, ListKind},
};

const PAGE: usize = 50;
/// The fields that say what is listed.
pub const CHOICES: [&str; 5] = ["profile", "server", "q", "show", "from"];

pub async fn list(v: &Visit<'_>) -> Page {
    let caller = v.onlooker()?;
    let seat = v.listed_seat(&caller).await?;
    let (view, profile) = (&*seat.view, v.profile_of(&caller));
    let is_chosen =
        |mount: usize| v.given("server").is_none_or(|it| it == view.mounts[mount].server.name());
    let query = v.field("q").trim().to_lowercase();
    let from = v.field("from").parse().unwrap_or(0_usize);
    let failed = unlisted(v, &caller).await?;
    let shows_hidden = v.is_admin() && v.field("show") == "hidden";

    let (found, rows, last_column) = if shows_hidden {
        let found = view
            .hidden_tools
            .iter()
            .filter(|it| is_chosen(it.mount) && it.name.to_lowercase().contains(&query));
        let rows = html! {
            @for tool in found.clone().skip(from).take(PAGE) {
                (hidden_row(v, view, profile, tool))
            }
        };
        (found.count(), rows, v.t("Why it is hidden", "隐藏原因"))
    } else {
        let mut found = search(view, &query);
        found.retain(|(_, tool)| is_chosen(tool.mount));
        let rows = html! {
            @for (name, tool) in found.iter().skip(from).take(PAGE) {
                (row(v, view, profile, name, tool))
            }
        };
        (found.len(), rows, v.t("#Tokens", "#Token 数"))
    };

    let listed = view.list(ListKind::Tools).items().unwrap_or_default();
    let tokens = parts::count(
        listed.iter().filter_map(Json::object).map(|it| approximate_tokens(&it)).sum::<usize>(),
    );
    let listed = parts::count(listed.len());
    let turn = |from: usize| v.link("tools", &CHOICES[..4], &[("from", &from.to_string())]);
    let content = html! {
        (finder(v, view, &caller))
        (failed)
        p.muted { (v.t(
            format!("A model is given {listed} tools, which cost it about {tokens} tokens."),
            format!("模型会得到 {listed} 个工具，约占 {tokens} 个 token。"),
        )) }
        (parts::table(
            &[v.t("Tool", "工具"), last_column, ""],
            rows,
            v.t("No tool matches.", "没有匹配的工具。"),
        ))
        @if found > PAGE && from < found {
            div.row.pager {
                span.muted { (from + 1) "–" (found.min(from + PAGE)) " / " (parts::count(found)) }
                @if from > 0 {
                    a.button href=(turn(from.saturating_sub(PAGE))) { (v.t("Previous", "上一页")) }
                }
                @if from + PAGE < found {
                    a.button href=(turn(from + PAGE)) { (v.t("Next", "下一页")) }
                }
            }
        }
    };
    Ok(frame::page(v, Section::Tools, v.t("Tools", "工具"), tabs(v), content))
}

pub fn tabs(v: &Visit) -> Markup {
    let (kept, is_list, is_hidden) =
        (&CHOICES[..3], v.request().1 == "tools", v.field("show") == "hidden");
    html! { @if v.is_admin() { (parts::tabs([
        (v.link("tools", kept, &[]), v.t("Visible", "可见"), is_list && !is_hidden),
        (
            v.link("tools", kept, &[("show", "hidden")]),
            v.t("Hidden", "已隐藏"),
            is_list && is_hidden,
        ),
        (v.link("approvals", kept, &[]), v.t("Approvals", "待批准"), !is_list),
    ])) } }
}

/// The servers whose tools are missing because they failed, perhaps for want of a secret or a
/// login.
async fn unlisted(v: &Visit<'_>, caller: &Caller) -> Result<Markup, Fault> {
    let mut servers = v.gateway().status_from(&caller.viewpoint()).await?.servers;
    servers.retain(|server| server.tools == 0 && server.last_error.is_some());
    Ok(html! { @if !servers.is_empty() {
        div.notice.warn {
            (v.t(
                "The tools of these servers are missing. Secrets and logins are under ",
                "以下服务器的工具未能列出。密钥和登录授权请见",
            ))
            a href="access#secrets" { (v.t("My access", "我的访问")) }
            @for server in servers {
                @let error = server.last_error.unwrap_or_default();
                p { strong { (server.name) ": " } (parts::without_stderr(&error)) }
            }
        }
    } })
}

/// Those with the query in their name, and then what a model's search would find.
fn search<'v>(view: &'v View, query: &str) -> Vec<(&'v String, &'v Item)> {
    let is_named = |name: &str| name.to_lowercase().contains(query);
    let mut found: Vec<_> = view.tools.iter().filter(|(name, _)| is_named(name)).collect();
    if !query.is_empty() {
        found.extend(
            view.search(query, view.tools.len()).into_iter().filter(|(name, _)| !is_named(name)),
        );
    }
    found.into_iter().map(|(name, tool)| (name, &**tool)).collect()
}

fn finder(v: &Visit, view: &View, caller: &Caller) -> Markup {
    let profiles =
        v.config.profiles.keys().filter(|it| v.is_admin() || v.own_access(Some(it)).is_some());
    let profiles: Vec<_> = profiles.collect();
    let has_whole = v.config.profile(None).is_ok_and(|it| it.is_none())
        && v.own_access(None).is_some_and(|it| it.profile.is_none());
    let servers =
        view.mounts.iter().filter(|it| v.is_admin() || it.is_visible).map(|it| it.server.name());
    html! { form.filters role="search" action="tools" {
        label.grow { (v.t("Search", "搜索"))
            input type="search" name="q" value=(v.field("q"))
                placeholder=(v.t("A name, or what the tool does", "名称，或工具的用途"));
        }
        label { (v.t("Server", "服务器")) select name="server" {
            option value="" { (v.t("All", "全部")) }
            @for name in servers {
                option value=(name) selected[name == v.field("server")] { (name) }
            }
        } }
        @if !profiles.is_empty() {
            label { (v.t("Profile", "配置档")) select name="profile" {
                @if has_whole { option value="" { (v.t("None", "无")) } }
                @for name in profiles {
                    option value=(name) selected[Some(name.as_str()) == v.profile_of(caller)] {
                        (name)
                    }
                }
            } }
        }
        (parts::hidden("show", v.field("show")))
        button.primary { (v.t("Find", "查找")) }
    } }
}

fn row(v: &Visit, view: &View, profile: Option<&str>, name: &str, tool: &Item) -> Markup {
    let definition = tool.definition.object().unwrap_or_default();
    html! { tr {
        td.main {
            a.mono href=(v.link("tool", &["profile"], &[("name", name)])) { (name) }
            @if tool.is_read_only { " " (parts::badge("", v.t("Read-only", "只读"))) }
            p.muted { (parts::excerpt(&definition.text("description").unwrap_or_default())) }
        }
        td.number {
            (parts::count(approximate_tokens(&definition))) small.unit {
                " " (v.t("tokens", "token"))
            }
        }
        td.number { @if v.is_admin() { (switches::of_shown(v, view, profile, tool)) } }
    } }
}

fn hidden_row(v: &Visit, view: &View, profile: Option<&str>, tool: &Hidden) -> Markup {
    let source = &view.config.source;
    html! { tr {
        td.mono.main { (printable(&tool.name)) }
        td.main {
            @for (at, piece) in tool.why.split('`').enumerate() {
                @if at % 2 == 1 { code { (piece) } } @else { (piece) }
            }
            p.muted {
                (source.path.file_name().unwrap_or_default().display())
                ":" (source.line(tool.offset))
            }
        }
        td.number { (switches::of_hidden(v, view, profile, tool)) }
    } }
}
