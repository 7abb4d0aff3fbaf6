//! The three tools of search mode. A call through one goes on as a call of the real tool, so that
//! is what rules and the audit log see.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::{
    audit::Outcome,
    catalog::{
        Catalog, View,
        search::{CALL, CALL_READ_ONLY, HIGHEST_LIMIT, SEARCH, USUAL_LIMIT},
    },
    config::{Config, ExposedName, Mode, near_miss},
    gateway::{Caller, bridge::CallResult, content::text_block},
    wire::{Json, ListKind, Method, Object, Reply, RpcError},
};

/// Which of the three a request came through.
#[derive(Clone, Copy, PartialEq)]
pub enum MetaTool {
    Search,
    ReadOnly,
    Any,
}

impl MetaTool {
    /// Makes the `params` of a call tool those of the real tool, and returns its name.
    pub fn unwrap_call(params: &mut Object) -> String {
        let inner = params.object("arguments").unwrap_or_default();
        let name = inner.text("name").unwrap_or_default().into_owned();
        params.set("name", &*name);
        // Some models write an object as a string.
        let as_meant = |arguments: &Json| {
            arguments
                .text()
                .and_then(|text| Json::parse(text.into_owned()).ok())
                .unwrap_or(arguments.clone())
        };
        let arguments =
            inner.get("arguments").filter(|arguments| !arguments.is_null()).map(as_meant);
        params.set("arguments", arguments.unwrap_or_else(|| Object::new().into()));
        name
    }

    /// Which of the three a request is for, if its profile is in search mode.
    pub fn of(config: &Config, caller: &Caller, method: &Method, name: &str) -> Option<MetaTool> {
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

pub async fn search(catalog: &Arc<Catalog>, caller: &Caller, params: &Object) -> CallResult {
    match find_tools(catalog, caller, params).await {
        Ok(result) => CallResult::Own(Outcome::Ok, Ok(result)),
        Err(error) => CallResult::failed(&Method::CallTool, Outcome::ToolError, error),
    }
}

async fn find_tools(catalog: &Arc<Catalog>, caller: &Caller, params: &Object) -> Reply {
    let arguments = caller.open(params, "arguments")?.unwrap_or_default();
    let query = arguments
        .text("query")
        .ok_or_else(|| RpcError::invalid_params("`query` must be a string"))?
        .into_owned();
    let limit = arguments
        .get("limit")
        .and_then(Json::decode::<f64>)
        .map_or(USUAL_LIMIT, |limit| limit as usize);
    let bound = catalog.bind_for_listing(&caller.selector, ListKind::Tools).await?;
    let search = move || bound.view.describe(&query, limit.clamp(1, HIGHEST_LIMIT));
    let found = caller.share.run_blocking(search).await;
    let found = Object::new().with("tools", found).to_json();
    // Some hosts show the model only the text, and others only the structure.
    let text = text_block(found.as_str());
    let reply =
        Ok(Object::new().with("content", Json::array([text])).with("structuredContent", found));
    caller.reserve_reply(&reply)?;
    reply
}

/// What a model is told that has named a tool which is not there.
pub async fn suggest(catalog: &Arc<Catalog>, caller: &Caller, name: &str) -> String {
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
    // The cost grows with the length of the name, and no tool has a longer one.
    let start = &name[..name.floor_char_boundary(ExposedName::MAX_LEN)];
    let misspelled = near_miss(start, view.tools.keys().map(String::as_str));
    let related = view.search(name, 3).into_iter().map(|(name, _)| name.as_str());
    let all: IndexSet<_> = misspelled.into_iter().chain(related).collect();
    all.into_iter().map(String::from).collect()
}
