//! The page that approves new or changed tools of pinned servers.

use maud::html;

use super::{AdminRequest, PageResult, Section, UserRequest, layout, redirect, tools, ui};
use crate::{
    admin::{self, pins::tool_name},
    catalog::pins::{self, Candidate},
    quota::blocking,
    store::Database,
};

const PAGE_SIZE: usize = 50;

pub(crate) async fn page(req: AdminRequest) -> PageResult {
    let bound = req.bind_listed(&req.caller()?).await?;
    // The gateway stores these versions too, but in the background, so perhaps not yet.
    for mount in bound.view.mounts.iter().filter(|mount| mount.awaits_approval) {
        if let Some(validated) = mount.validated.clone() {
            let versions = blocking(move || pins::Versions::of(&validated)).await;
            pins::record(&Database::new(&req.gateway().state), mount.server.name(), versions)
                .await?;
        }
    }
    let candidates = candidates(&req).await?;
    let content = html! {
        @for candidate in candidates.iter().take(PAGE_SIZE) {
            form.card.padded method="post" action="approve" {
                (ui::hidden("server", &candidate.server))
                (ui::hidden("digest", &candidate.digest))
                div.heading {
                    @let state = match candidate.approved {
                        Some(_) => req.t("Changed", "已更改"),
                        None => req.t("New", "新增"),
                    };
                    h3.mono { (tool_name(candidate)) " " (ui::badge("warn", state)) }
                    button.primary { (req.t("Approve", "批准")) }
                }
                pre.diff { @for line in candidate.diff().lines() {
                    @match line.chars().next() {
                        Some('+') => ins { (line) },
                        Some('-') => del { (line) },
                        _ => span { (line) },
                    }
                } }
            }
        }
        @match candidates.len() {
            0 => div.card { (ui::empty(req.t(
                "Nothing awaits approval. The tools of a server with pin = true wait here when \
                 they are new or have changed.",
                "没有待批准的工具。设置了 pin = true 的服务器，其新增或更改的工具会在此等待批准。",
            ))) },
            1..=PAGE_SIZE => {},
            all => p.muted { (PAGE_SIZE) " / " (ui::count(all)) },
        }
    };
    Ok(layout::page(&req, Section::Tools, req.t("Tools", "工具"), tools::tabs(&req), content))
}

/// Approves exactly the version that was shown, whatever the server has listed since.
pub(crate) async fn approve(req: AdminRequest) -> PageResult {
    let was_shown =
        |it: &Candidate| it.server == req.field("server") && it.digest == req.field("digest");
    let candidate =
        candidates(&req).await?.into_iter().find(was_shown).ok_or_else(|| req.not_found())?;
    admin::pins::approve(req.gateway(), Some(req.user()), &[candidate]).await?;
    req.console.app.pins.read(&req.config).await;
    Ok(redirect("approvals"))
}

/// Returns the versions that await approval, for the servers that are still pinned.
async fn candidates(req: &UserRequest) -> PageResult<Vec<Candidate>> {
    let mut all = pins::candidates(&Database::new(&req.gateway().state)).await?;
    all.retain(|it| {
        req.config.servers.iter().any(|server| server.is_pinned && server.name() == it.server)
    });
    Ok(all)
}
