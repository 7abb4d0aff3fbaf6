//! Switching a tool off under the profile that is being looked through, and on where it is off.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::{
    browser::{Fault, Page},
    parts,
    tools::CHOICES,
    visit::Visit,
};
use crate::{
    catalog::{Hidden, Item, View},
    config::switch::Switch,
    quota::blocking,
};

pub fn of_shown(v: &Visit, view: &View, profile: Option<&str>, tool: &Item) -> Markup {
    button(v, off(view, profile, tool), &tool.uncut, "off", v.t("Switch off", "关闭"))
}

pub fn of_hidden(v: &Visit, view: &View, profile: Option<&str>, tool: &Hidden) -> Markup {
    button(v, on(view, profile, tool), &tool.name, "on", v.t("Switch on", "开启"))
}

fn button(v: &Visit, switch: Option<Switch>, tool: &str, to: &str, label: &str) -> Markup {
    html! { @if let Some(switch) = switch.filter(|_| !v.gateway().state.is_replica()) {
        form method="post" action=(v.link("switch", &CHOICES, &[])) {
            (parts::hidden("tool", tool))
            button name="to" value=(to) {
                (label)
                @if switch.is_for_all_profiles() && !v.config.profiles.is_empty() {
                    (v.t(" for all profiles", "（所有配置档）"))
                }
            }
        }
    } }
}

fn off(view: &View, profile: Option<&str>, tool: &Item) -> Option<Switch> {
    match profile {
        Some(profile) => Switch::of_profile(profile, view.filter(), &tool.uncut),
        None => Switch::of_server(&view.mounts[tool.mount].server, &tool.original.text()?),
    }
}

fn on(
    view: &View,
    profile: Option<&str>,
    Hidden { name, mount, original, .. }: &Hidden,
) -> Option<Switch> {
    let server = &view.mounts[*mount].server;
    if !server.filter().admits(original, original) {
        return Switch::of_server(server, original);
    }
    Switch::of_profile(profile?, view.filter(), name).filter(|_| !view.filter().admits(name, name))
}

/// Only a tool of the catalog can be named, so nothing else gets into the file.
pub async fn turn(v: &Visit<'_>) -> Page {
    if v.gateway().state.is_replica() {
        return Err(Fault::bad_request(v.t(
            "All replicas must have the same config, so change it where it is deployed from.",
            "所有副本的配置必须一致，请在部署配置的地方修改。",
        )));
    }
    let (caller, name, is_on) = (v.onlooker()?, v.field("tool"), v.field("to") == "on");
    let (seat, profile) = (v.seat(&caller).await?, v.profile_of(&caller));
    let view = &seat.view;
    let switch = if is_on {
        view.hidden_tools.iter().find(|it| it.name == name).and_then(|it| on(view, profile, it))
    } else {
        view.tools.values().find(|it| it.uncut == name).and_then(|it| off(view, profile, it))
    };
    let switch = switch.ok_or_else(|| v.not_found())?;
    let (location, detail) = (v.console.location.clone(), switch.describe());
    let (journal, user) = (v.gateway().journal.clone(), v.user().to_owned());
    let event = if is_on { "tool_switched_on" } else { "tool_switched_off" };
    // In one job, which goes on even if the browser leaves.
    let edit = move || {
        location.edit(|file| switch.turn(file, is_on))?.save()?;
        journal.event(event, Some(&user), &detail);
        anyhow::Ok(())
    };
    blocking(edit).await?;
    v.gateway().reload(v.console.only_profile()).await;
    Ok(Redirect::to(&v.link("tools", &CHOICES, &[])).into_response())
}
