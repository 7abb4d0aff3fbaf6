//! The overview's list of servers. Each entry sums up the instances of all users.

use std::{slice, sync::Arc};

use bytesize::ByteSize;
use maud::{Markup, html};

use super::{AdminRequest, PageResult, UserRequest, redirect, ui};
use crate::{
    admin,
    catalog::{BoundView, Mount},
    sysmon::DashboardStats,
    upstream::{
        Instance,
        ServerState::{Failed, Running, Starting},
    },
    wire::ListKind,
};

pub(crate) fn list(req: &UserRequest, bound: &BoundView, stats: Option<&DashboardStats>) -> Markup {
    let all = req.gateway().pool.instances();
    html! { div.card {
        @for mount in &bound.view.mounts {
            @let instances = all.iter().filter(|it| *it.backend.name == *mount.server.name());
            (server(req, mount, &instances.collect::<Vec<_>>(), stats))
        }
        @if bound.view.mounts.iter().all(|mount| mount.server.backend.is_builtin()) {
            p.empty {
                (req.t(
                    "No servers of your own yet. Take over those of your hosts with ",
                    "还没有添加服务器。可用此命令导入客户端中已有的服务器：",
                ))
                code { "mcpbay import" }
            }
        }
    } }
}

fn server(
    req: &UserRequest,
    mount: &Mount,
    instances: &[&Arc<Instance>],
    stats: Option<&DashboardStats>,
) -> Markup {
    let (name, catalog) = (mount.server.name(), &req.gateway().catalog);
    let healths: Vec<_> = instances.iter().map(|instance| instance.health()).collect();
    let count_in = |state| healths.iter().filter(|health| health.state == state).count();
    let failure = instances.iter().find_map(|instance| catalog.failure(instance));
    let is_failing = count_in(Failed) > 0 || count_in(Running) == 0 && failure.is_some();
    let (tone, state) = match (count_in(Running), count_in(Starting)) {
        (1.., _) if is_failing => ("warn", req.t("Failing for some", "部分失败")),
        (1.., _) => ("good", req.t("Running", "运行中")),
        _ if is_failing => ("bad", req.t("Failed", "失败")),
        (_, 1..) => ("warn", req.t("Starting", "启动中")),
        _ => ("", req.t("Idle", "空闲")),
    };
    let error = healths.iter().find_map(|health| health.last_error.clone()).or(failure);
    let listing = instances.iter().find_map(|instance| catalog.listing(instance));
    let tools = listing.map(|listing| ui::count(listing.items(ListKind::Tools).len()));
    let memory = healths.iter().filter_map(|it| stats?.memory_of(it.pid?)).reduce(|a, b| a + b);
    let restarts: u32 = healths.iter().map(|health| health.restarts).sum();
    let facts = [
        (req.t("Tools", "工具"), tools),
        (req.t("Memory", "内存"), memory.map(|bytes| ByteSize(bytes).to_string())),
        (req.t("Instances", "实例"), Some(ui::count(count_in(Running)))),
        (req.t("Restarts", "重启次数"), Some(ui::count(restarts))),
    ];
    let stderr: Vec<_> =
        instances.iter().map(|it| it.stderr()).filter(|it| !it.is_empty()).collect();
    html! { article.server aria-label=(name) {
        div.name {
            a id={ "tools-" (name) } href=(req.link("tools", &[], &[("server", name)])) { (name) }
            (ui::badge(tone, state))
        }
        dl.facts { @for (label, value) in facts {
            div { dt { (label) } dd { (value.as_deref().unwrap_or(ui::NO_VALUE)) } }
        } }
        form method="post" action="restart" {
            (ui::hidden("server", name))
            button id={ "restart-" (name) } { (req.t("Restart", "重启")) }
        }
        @if let Some(error) = error {
            p.wide.error { strong { (req.t("Last error: ", "最近的错误：")) } (error.parts().0) }
        }
        @if !mount.warnings.is_empty() {
            @let notes = slice::from_ref(&mount.warnings);
            (details(&format!("notes-{name}"), req.t("Remarks", "备注"), notes))
        }
        @if !stderr.is_empty() { (details(&format!("stderr-{name}"), "stderr", &stderr)) }
    } }
}

/// Renders a collapsed section with one block for each text.
fn details(id: &str, title: &str, texts: &[Vec<String>]) -> Markup {
    html! { details.wide id=(id) {
        summary id={ "open-" (id) } { (title) }
        @for lines in texts { pre { (lines.join("\n")) } }
    } }
}

pub(crate) async fn restart(req: AdminRequest) -> PageResult {
    let (name, caller) = (req.field("server"), req.caller()?);
    req.bind(&caller).await?.view.mount_of(name).ok_or_else(|| req.not_found())?;
    admin::servers::restart(req.gateway(), name, req.user()).await;
    let bound = req.bind(&caller).await?;
    bound.instances[bound.view.mount_of(name).ok_or_else(|| req.not_found())?].relist();
    Ok(redirect("./"))
}
