//! Each server, summed over the instances of all its users.

use std::{slice, sync::Arc};

use bytesize::ByteSize;
use maud::{Markup, html};

use super::{browser::Page, parts, visit::Visit};
use crate::{
    catalog::{Mount, Seat},
    sysmon::Vitals,
    upstream::Instance,
    wire::ListKind,
};

pub fn list(v: &Visit, seat: &Seat, vitals: Option<&Vitals>) -> Markup {
    let all = v.gateway().catalog.pool.instances();
    html! { div.card {
        @for mount in &seat.view.mounts {
            @let own = all.iter().filter(|it| *it.backend.name == *mount.server.name());
            (server(v, mount, &own.collect::<Vec<_>>(), vitals))
        }
        @if seat.view.mounts.iter().all(|mount| mount.server.backend.is_builtin()) {
            p.empty {
                (v.t(
                    "No servers of your own yet. Take over those of your hosts with ",
                    "还没有添加服务器。可用此命令导入客户端中已有的服务器：",
                ))
                code { "mcpbay import" }
            }
        }
    } }
}

fn server(
    v: &Visit,
    mount: &Mount,
    instances: &[&Arc<Instance>],
    vitals: Option<&Vitals>,
) -> Markup {
    let (name, catalog) = (mount.server.name(), &v.gateway().catalog);
    let healths: Vec<_> = instances.iter().map(|instance| instance.health()).collect();
    let counted = |state| healths.iter().filter(|health| health.state == state).count();
    let failure = instances.iter().find_map(|instance| catalog.failure(instance));
    let is_failing = counted("failed") > 0 || counted("running") == 0 && failure.is_some();
    let (tone, state) = match (counted("running"), counted("starting")) {
        (1.., _) if is_failing => ("warn", v.t("Failing for some", "部分失败")),
        (1.., _) => ("good", v.t("Running", "运行中")),
        _ if is_failing => ("bad", v.t("Failed", "失败")),
        (_, 1..) => ("warn", v.t("Starting", "启动中")),
        _ => ("", v.t("Idle", "空闲")),
    };
    let error = healths.iter().find_map(|health| health.last_error.clone()).or(failure);
    let listing = instances.iter().find_map(|instance| catalog.listing(instance));
    let tools = listing.map(|listing| parts::count(listing.items(ListKind::Tools).len()));
    let memory = healths.iter().filter_map(|it| vitals?.memory_of(it.pid?)).reduce(|a, b| a + b);
    let facts = [
        (v.t("Tools", "工具"), tools),
        (v.t("Memory", "内存"), memory.map(|bytes| ByteSize(bytes).to_string())),
        (v.t("Instances", "实例"), Some(parts::count(counted("running")))),
        (
            v.t("Restarts", "重启次数"),
            Some(parts::count(healths.iter().map(|it| it.restarts).sum::<u32>())),
        ),
    ];
    let tails: Vec<_> =
        instances.iter().map(|it| it.stderr.lines()).filter(|it| !it.is_empty()).collect();
    html! { article.server aria-label=(name) {
        div.name {
            a id={ "tools-" (name) } href=(v.link("tools", &[], &[("server", name)])) { (name) }
            (parts::badge(tone, state))
        }
        dl.facts { @for (label, value) in facts {
            div { dt { (label) } dd { (value.as_deref().unwrap_or(parts::NOTHING)) } }
        } }
        form method="post" action="restart" {
            (parts::hidden("server", name))
            button id={ "restart-" (name) } { (v.t("Restart", "重启")) }
        }
        @if let Some(error) = error {
            p.wide.error {
                strong { (v.t("Last error: ", "最近的错误：")) } (parts::without_stderr(&error))
            }
        }
        @if !mount.notes.is_empty() {
            (fold(&format!("notes-{name}"), v.t("Remarks", "备注"), slice::from_ref(&mount.notes)))
        }
        @if !tails.is_empty() { (fold(&format!("stderr-{name}"), "stderr", &tails)) }
    } }
}

fn fold(id: &str, title: &str, texts: &[Vec<String>]) -> Markup {
    html! { details.wide id=(id) {
        summary id={ "open-" (id) } { (title) }
        @for lines in texts { pre { (lines.join("\n")) } }
    } }
}

pub async fn restart(v: &Visit<'_>) -> Page {
    let (name, caller) = (v.field("server"), v.onlooker()?);
    v.gateway().restart(name).await;
    let seat = v.seat(&caller).await?;
    seat.instances[seat.view.mount_of(name).ok_or_else(|| v.not_found())?].relist();
    v.changed("server_restarted", name, "./")
}
