//! The tools of pinned servers that are new or have changed.

use maud::html;

use super::{
    browser::{Fault, Page},
    frame::{self, Section},
    parts, tools,
    visit::Visit,
};
use crate::{
    catalog::pins::{self, Candidate},
    quota::blocking,
    store::Database,
};

const PAGE: usize = 50;

pub async fn page(v: &Visit<'_>) -> Page {
    let seat = v.listed_seat(&v.onlooker()?).await?;
    // The gateway notes them too, but in the background.
    for mount in seat.view.mounts.iter().filter(|mount| mount.awaits_approval) {
        if let Some(stock) = &mount.stock {
            let stock = stock.clone();
            let versions = blocking(move || pins::Versions::of(&stock)).await;
            pins::note(&Database::new(&v.gateway().state), mount.server.name(), versions).await?;
        }
    }
    let candidates = candidates(v).await?;
    let content = html! {
        @for candidate in candidates.iter().take(PAGE) {
            form.card.padded method="post" action="approve" {
                (parts::hidden("server", &candidate.server))
                (parts::hidden("digest", &candidate.digest))
                div.heading {
                    h3.mono { (name(candidate)) " " (parts::badge("warn", match candidate.approved {
                        Some(_) => v.t("Changed", "已更改"),
                        None => v.t("New", "新增"),
                    })) }
                    button.primary { (v.t("Approve", "批准")) }
                }
                pre.diff { @for line in candidate.difference().lines() {
                    @match line.chars().next() {
                        Some('+') => ins { (line) },
                        Some('-') => del { (line) },
                        _ => span { (line) },
                    }
                } }
            }
        }
        @match candidates.len() {
            0 => div.card { (parts::empty(v.t(
                "Nothing awaits approval. The tools of a server with pin = true wait here when \
                 they are new or have changed.",
                "没有待批准的工具。设置了 pin = true 的服务器，其新增或更改的工具会在此等待批准。",
            ))) },
            1..=PAGE => {},
            all => p.muted { (PAGE) " / " (parts::count(all)) },
        }
    };
    Ok(frame::page(v, Section::Tools, v.t("Tools", "工具"), tools::tabs(v), content))
}

/// Of the very version that was shown, whatever the server has listed since.
pub async fn approve(v: &Visit<'_>) -> Page {
    let is_meant =
        |it: &Candidate| it.server == v.field("server") && it.digest == v.field("digest");
    let candidate = candidates(v).await?.into_iter().find(is_meant).ok_or_else(|| v.not_found())?;
    pins::approve(&Database::new(&v.gateway().state), std::slice::from_ref(&candidate)).await?;
    v.gateway().read_pins(&v.config).await;
    v.changed("tool_approved", &name(&candidate), "approvals")
}

async fn candidates(v: &Visit<'_>) -> Result<Vec<Candidate>, Fault> {
    let mut all = pins::candidates(&Database::new(&v.gateway().state)).await?;
    all.retain(|it| {
        v.config.servers.iter().any(|server| server.is_pinned && server.name() == it.server)
    });
    Ok(all)
}

fn name(candidate: &Candidate) -> String {
    format!("{}__{}", candidate.server, pins::visible(candidate.name()))
}
