//! The list of tools, as one profile sees them.

use maud::{Markup, html};

use super::{PageResult, Section, UserRequest, layout, switches, ui};
use crate::{
    catalog::{HiddenTool, Item, View, approximate_tokens},
    escape::printable,
    gateway::Caller,
    wire::{Json, ListKind},
};

const PAGE_SIZE: usize = 50;
/// The query fields that select what is listed. Links keep a prefix of these, so the order matters.
pub(crate) const LIST_FIELDS: [&str; 5] = ["profile", "server", "q", "show", "from"];

pub(crate) async fn list(req: UserRequest) -> PageResult {
    let caller = req.caller()?;
    let bound = req.bind_listed(&caller).await?;
    let (view, profile) = (&*bound.view, req.profile_of(&caller));
    let server = req.non_empty("server");
    let is_chosen = |mount: usize| server.is_none_or(|it| it == view.mounts[mount].server.name());
    let query = req.field("q").trim().to_lowercase();
    let from = req.field("from").parse().unwrap_or(0_usize);
    let failed = failed_servers(&req, &caller).await?;
    let shows_hidden = req.is_admin() && req.field("show") == "hidden";

    let (found, rows, last_column) = if shows_hidden {
        let matches = |it: &&HiddenTool| it.name.to_lowercase().contains(&query);
        let found = view.hidden_tools.iter().filter(|it| is_chosen(it.mount)).filter(matches);
        let rows = html! {
            @for tool in found.clone().skip(from).take(PAGE_SIZE) {
                (hidden_row(&req, view, profile, tool))
            }
        };
        (found.count(), rows, req.t("Why it is hidden", "隐藏原因"))
    } else {
        let mut found = search(view, &query);
        found.retain(|(_, tool)| is_chosen(tool.mount));
        let rows = html! {
            @for (name, tool) in found.iter().skip(from).take(PAGE_SIZE) {
                (row(&req, view, profile, name, tool))
            }
        };
        (found.len(), rows, req.t("#Tokens", "#Token 数"))
    };

    let listed = view.list(ListKind::Tools).items().unwrap_or_default();
    let tokens = listed.iter().filter_map(Json::object).map(|it| approximate_tokens(&it));
    let (tokens, listed) = (ui::count(tokens.sum::<usize>()), ui::count(listed.len()));
    let previous = from.saturating_sub(PAGE_SIZE);
    let page_link =
        |from: usize| req.link("tools", &LIST_FIELDS[..4], &[("from", &from.to_string())]);
    let content = html! {
        (search_form(&req, view, &caller))
        (failed)
        p.muted { (req.t(
            format!("A model is given {listed} tools, which cost it about {tokens} tokens."),
            format!("模型会得到 {listed} 个工具，约占 {tokens} 个 token。"),
        )) }
        (ui::table(
            &[req.t("Tool", "工具"), last_column, ""],
            rows,
            req.t("No tool matches.", "没有匹配的工具。"),
        ))
        @if found > PAGE_SIZE && from < found {
            div.row.pager {
                span.muted { (from + 1) "–" (found.min(from + PAGE_SIZE)) " / " (ui::count(found)) }
                @if from > 0 {
                    a.button href=(page_link(previous)) { (req.t("Previous", "上一页")) }
                }
                @if from + PAGE_SIZE < found {
                    a.button href=(page_link(from + PAGE_SIZE)) { (req.t("Next", "下一页")) }
                }
            }
        }
    };
    Ok(layout::page(&req, Section::Tools, req.t("Tools", "工具"), tabs(&req), content))
}

pub(crate) fn tabs(req: &UserRequest) -> Markup {
    let link = |page, more| req.link(page, &LIST_FIELDS[..3], more);
    let (is_list, is_hidden) = (req.page_name() == "tools", req.field("show") == "hidden");
    html! { @if req.is_admin() { (ui::tabs([
        (link("tools", &[]), req.t("Visible", "可见"), is_list && !is_hidden),
        (link("tools", &[("show", "hidden")]), req.t("Hidden", "已隐藏"), is_list && is_hidden),
        (link("approvals", &[]), req.t("Approvals", "待批准"), !is_list),
    ])) } }
}

/// Renders a notice about the servers that have failed and so have no tools. Such a server may lack
/// a secret or a login.
async fn failed_servers(req: &UserRequest, caller: &Caller) -> PageResult<Markup> {
    let bound = req.bind(caller).await?;
    let without_tools = bound.reported().filter(|(mount, _)| mount.tool_count == 0);
    let failed = without_tools.filter_map(|(mount, instance)| {
        let failure = instance.health().last_error.or(req.gateway().catalog.failure(instance))?;
        Some((mount.server.name(), failure.parts().0))
    });
    let servers: Vec<_> = failed.collect();
    Ok(html! { @if !servers.is_empty() {
        div.notice.warn {
            (req.t(
                "The tools of these servers are missing. Secrets and logins are under ",
                "以下服务器的工具未能列出。密钥和登录授权请见",
            ))
            a href="access#secrets" { (req.t("My access", "我的访问")) }
            @for (name, error) in servers { p { strong { (name) ": " } (error) } }
        }
    } })
}

/// Returns the tools with the query in their name, and then those that a model's search would find.
fn search<'r>(view: &'r View, query: &str) -> Vec<(&'r String, &'r Item)> {
    let is_named = |name: &str| name.to_lowercase().contains(query);
    let mut found: Vec<_> = view.tools.iter().filter(|(name, _)| is_named(name)).collect();
    if !query.is_empty() {
        let related = view.search(query, view.tools.len());
        found.extend(related.into_iter().filter(|(name, _)| !is_named(name)));
    }
    found.into_iter().map(|(name, tool)| (name, &**tool)).collect()
}

fn search_form(req: &UserRequest, view: &View, caller: &Caller) -> Markup {
    let may_view = |name: &&String| req.is_admin() || req.own_access(Some(name)).is_some();
    let profiles: Vec<_> = req.config.profiles.keys().filter(may_view).collect();
    let has_unfiltered = req.config.profile(None).is_ok_and(|it| it.is_none())
        && req.own_access(None).is_some_and(|it| it.profile.is_none());
    let servers =
        view.mounts.iter().filter(|it| req.is_admin() || it.is_visible).map(|it| it.server.name());
    html! { form.filters role="search" action="tools" {
        label.grow { (req.t("Search", "搜索"))
            input type="search" name="q" value=(req.field("q"))
                placeholder=(req.t("A name, or what the tool does", "名称，或工具的用途"));
        }
        label { (req.t("Server", "服务器")) select name="server" {
            option value="" { (req.t("All", "全部")) }
            @for name in servers {
                option value=(name) selected[name == req.field("server")] { (name) }
            }
        } }
        @if !profiles.is_empty() {
            label { (req.t("Profile", "配置档")) select name="profile" {
                @if has_unfiltered { option value="" { (req.t("None", "无")) } }
                @for name in profiles {
                    option value=(name) selected[Some(name.as_str()) == req.profile_of(caller)] {
                        (name)
                    }
                }
            } }
        }
        (ui::hidden("show", req.field("show")))
        button.primary { (req.t("Find", "查找")) }
    } }
}

fn row(req: &UserRequest, view: &View, profile: Option<&str>, name: &str, tool: &Item) -> Markup {
    let definition = tool.definition.object().unwrap_or_default();
    let tokens = approximate_tokens(&definition);
    html! { tr {
        td.main {
            a.mono href=(req.link("tool", &["profile"], &[("name", name)])) { (name) }
            @if tool.is_read_only { " " (ui::badge("", req.t("Read-only", "只读"))) }
            p.muted { (ui::excerpt(&definition.text("description").unwrap_or_default())) }
        }
        td.number { (ui::count(tokens)) small.unit { " " (req.t("tokens", "token")) } }
        td.number { @if req.is_admin() {
            (switches::button(req, switches::off(view, profile, tool), &tool.qualified, false))
        } }
    } }
}

fn hidden_row(req: &UserRequest, view: &View, profile: Option<&str>, tool: &HiddenTool) -> Markup {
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
        td.number { (switches::button(req, switches::on(view, profile, tool), &tool.name, true)) }
    } }
}
