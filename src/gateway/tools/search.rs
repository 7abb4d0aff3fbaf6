//! The three tools of search mode. A call through a call tool continues as a call of the real tool,
//! so rules and the audit log see the real tool.

use std::{borrow::Cow, sync::Arc};

use indexmap::IndexSet;

use crate::{
    audit::Outcome,
    catalog::{
        Catalog, View,
        search::{CALL, CALL_READ_ONLY, DEFAULT_LIMIT, MAX_LIMIT, SEARCH},
    },
    config::{Config, ExposedName, Mode, near_miss},
    gateway::{Caller, bridge::CallResult, content::text_block},
    wire::{Json, ListKind, Method, Object, Reply, RpcError},
};

/// One of the three tools of search mode.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetaTool {
    Search,
    ReadOnly,
    Any,
}

impl MetaTool {
    /// Replaces the `params` of a call tool with those of the real tool, and returns that tool's
    /// name.
    pub(crate) fn unwrap_call(params: &mut Object) -> String {
        let inner = params.object("arguments").unwrap_or_default();
        let name = inner.text("name").unwrap_or_default().into_owned();
        params.set("name", &*name);
        // Some models write an object as a string.
        let parse = |text: Cow<str>| Json::parse(text.into_owned()).ok();
        let unquote = |given: &Json| given.text().and_then(parse).unwrap_or(given.clone());
        let arguments = inner.get("arguments").filter(|it| !it.is_null()).map(unquote);
        params.set("arguments", arguments.unwrap_or_else(|| Object::new().into()));
        name
    }

    /// Returns the meta tool that a request calls, if the caller's profile is in search mode.
    pub(crate) fn of(
        config: &Config,
        caller: &Caller,
        method: &Method,
        name: &str,
    ) -> Option<MetaTool> {
        let tool = match (method, name) {
            (Method::CallTool, SEARCH) => MetaTool::Search,
            (Method::CallTool, CALL_READ_ONLY) => MetaTool::ReadOnly,
            (Method::CallTool, CALL) => MetaTool::Any,
            _ => return None,
        };
        let profile = config.profile(caller.access().profile.as_deref()).ok()??;
        (profile.mode == Mode::Search).then_some(tool)
    }
}

/// Runs the search tool.
pub(crate) async fn search(catalog: &Arc<Catalog>, caller: &Caller, params: &Object) -> CallResult {
    match find_tools(catalog, caller, params).await {
        Ok(result) => CallResult::Own(Outcome::Ok, Ok(result)),
        Err(error) => CallResult::failed(&Method::CallTool, Outcome::ToolError, error),
    }
}

async fn find_tools(catalog: &Arc<Catalog>, caller: &Caller, params: &Object) -> Reply {
    let arguments = caller.open(params, "arguments")?.unwrap_or_default();
    let no_query = || RpcError::invalid_params("`query` must be a string");
    let query = arguments.text("query").ok_or_else(no_query)?.into_owned();
    let limit = arguments.get("limit").and_then(Json::decode::<f64>);
    let limit = limit.map_or(DEFAULT_LIMIT, |limit| limit as usize);
    let bound = catalog.bind_for_listing(&caller.selector, ListKind::Tools).await?;
    let search = move || bound.view.describe(&query, limit.clamp(1, MAX_LIMIT));
    let found = caller.share.run_blocking(search).await;
    let found = Object::new().with("tools", found).to_json();
    // Some hosts show the model only the text, and others only the structured content.
    let text = text_block(found.as_str());
    let reply =
        Ok(Object::new().with("content", Json::array([text])).with("structuredContent", found));
    caller.reserve_reply(&reply)?;
    reply
}

/// Returns the message for a model that has named an unknown tool, with any similar names.
pub(crate) async fn suggest(catalog: &Arc<Catalog>, caller: &Caller, name: &str) -> String {
    let name = name[..name.floor_char_boundary(200)].to_owned();
    let bound = catalog.bind(&caller.selector).await.ok();
    let suggest = move || {
        let near = bound.map(|bound| similar_tools(&bound.view, &name)).unwrap_or_default();
        match near.is_empty() {
            true => format!("Unknown tool: {name}. Use {SEARCH} to find one"),
            false => format!("Unknown tool: {name}. Did you mean {}?", near.join(", or ")),
        }
    };
    caller.share.run_blocking(suggest).await
}

fn similar_tools(view: &View, name: &str) -> Vec<String> {
    // The cost of comparing grows with the name's length, and no tool has a longer name than this.
    let start = &name[..name.floor_char_boundary(ExposedName::MAX_LEN)];
    let misspelled = near_miss(start, view.tools.keys().map(String::as_str));
    let related = view.search(name, 3).into_iter().map(|(name, _)| name.as_str());
    let all: IndexSet<_> = misspelled.into_iter().chain(related).collect();
    all.into_iter().map(String::from).collect()
}
