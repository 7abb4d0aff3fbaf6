//! The buttons that switch a tool off in the profile being viewed, or on wherever it is off.

use maud::{Markup, html};

use super::{AdminRequest, PageError, PageResult, UserRequest, redirect, tools::LIST_FIELDS, ui};
use crate::{
    admin,
    catalog::{HiddenTool, Item, View},
    config::switch::Switch,
};

/// Renders the button that applies `switch`, or nothing if there is none or this is a replica.
pub(crate) fn button(req: &UserRequest, switch: Option<Switch>, tool: &str, is_on: bool) -> Markup {
    let [on_label, off_label] = req.t(["Switch on", "Switch off"], ["开启", "关闭"]);
    let (to, label) = if is_on { ("on", on_label) } else { ("off", off_label) };
    html! { @if let Some(switch) = switch.filter(|_| !req.gateway().state.is_replica()) {
        form method="post" action=(req.link("switch", &LIST_FIELDS, &[])) {
            (ui::hidden("tool", tool))
            button name="to" value=(to) {
                (label)
                @if switch.is_for_all_profiles() && !req.config.profiles.is_empty() {
                    (req.t(" for all profiles", "（所有配置档）"))
                }
            }
        }
    } }
}

/// Returns the edit that hides a tool, if there is one that affects no other tool.
pub(crate) fn off(view: &View, profile: Option<&str>, tool: &Item) -> Option<Switch> {
    match profile {
        Some(profile) => Switch::of_profile(profile, view.filter(), &tool.qualified),
        None => Switch::of_server(&view.mounts[tool.mount].server, &tool.original.text()?),
    }
}

/// Returns the edit that shows a hidden tool, if there is one that affects no other tool.
pub(crate) fn on(view: &View, profile: Option<&str>, tool: &HiddenTool) -> Option<Switch> {
    let (server, HiddenTool { name, original, .. }) = (&view.mounts[tool.mount].server, tool);
    if !server.filter().allows(original, original) {
        return Switch::of_server(server, original);
    }
    Switch::of_profile(profile?, view.filter(), name).filter(|_| !view.filter().allows(name, name))
}

/// Handles a click on a button. The tool is looked up in the catalog, so no other text from the
/// request can get into the config file.
pub(crate) async fn switch_tool(req: AdminRequest) -> PageResult {
    if req.gateway().state.is_replica() {
        return Err(PageError::bad_request(req.t(
            "All replicas must have the same config, so change it where it is deployed from.",
            "所有副本的配置必须一致，请在部署配置的地方修改。",
        )));
    }
    let (caller, name, is_on) = (req.caller()?, req.field("tool"), req.field("to") == "on");
    let (bound, profile) = (req.bind(&caller).await?, req.profile_of(&caller));
    let view = &bound.view;
    let switch = if is_on {
        let tool = view.hidden_tools.iter().find(|it| it.name == name);
        tool.and_then(|it| on(view, profile, it))
    } else {
        let tool = view.tools.values().find(|it| it.qualified == name);
        tool.and_then(|it| off(view, profile, it))
    };
    let switch = switch.ok_or_else(|| req.not_found())?;
    let (reloader, journal) = (&req.console.app.reloader, req.gateway().journal.clone());
    let location = reloader.location().clone();
    admin::servers::switch_tool(location, journal, req.user().into(), switch, is_on).await?;
    reloader.reload().await;
    Ok(redirect(&req.link("tools", &LIST_FIELDS, &[])))
}
