//! The overview's tables of the attached hosts, and of the instances that serve them.

use maud::{Markup, html};

use super::{UserRequest, ui};
use crate::{app::Report, catalog::pins::escape_invisible, quota::blocking, upstream::ServerState};

pub(crate) async fn tables(req: &UserRequest) -> Markup {
    let app = req.console.app.clone();
    let Report { hosts, instances, .. } = blocking(move || Report::of(&app, None)).await;
    let cell =
        |text: Option<&str>| html! { td { (escape_invisible(text.unwrap_or(ui::NO_VALUE))) } };
    let (server, project) = (req.t("Server", "服务器"), req.t("Project", "项目"));

    let host_columns = [req.t("Host", "客户端"), project, req.t("Profile", "配置档")];
    let host_rows = html! { @for host in &hosts { tr {
        (cell(host.client.as_deref())) (cell(Some(&host.project))) (cell(host.profile.as_deref()))
    } } };
    let no_hosts = req.t("No host is attached.", "没有客户端连接。");

    let columns = [
        server,
        req.t("State", "状态"),
        project,
        req.t("Hosts", "客户端数"),
        req.t("Process", "进程"),
        req.t("Version", "版本"),
    ];
    let active = instances.iter().filter_map(|instance| match instance.state {
        ServerState::Stopped => None,
        ServerState::Starting => Some((instance, ui::badge("warn", req.t("Starting", "启动中")))),
        ServerState::Running => Some((instance, ui::badge("good", req.t("Running", "运行中")))),
        ServerState::Failed => Some((instance, ui::badge("bad", req.t("Failed", "失败")))),
    });
    let rows = html! { @for (instance, state) in active { tr {
        td { (instance.server) } td { (state) } (cell(instance.project.as_deref()))
        td { (instance.hosts) }
        (cell(instance.pid.map(|pid| pid.to_string()).as_deref()))
        (cell(instance.version.as_deref()))
    } } };
    let idle = req.t("A server starts when it is called.", "服务器在被调用时才会启动。");
    html! {
        h2 { (req.t("Hosts", "客户端")) }
        div #hosts data-live { (ui::table(&host_columns, host_rows, no_hosts)) }
        p { small {
            (req.t(
                "A host that has another gateway, such as a private one, is listed only by ",
                "使用其他网关（例如私有网关）的客户端只能通过此命令查看：",
            ))
            code { "mcpbay status" }
        } }
        h2 { (req.t("Instances", "实例")) }
        div #instances data-live { (ui::table(&columns, rows, idle)) }
    }
}
