//! The three tools of search mode. A call through one goes on as a call of the real tool, so that
//! is what rules and the audit log see.

use indexmap::IndexSet;

use super::{Caller, Gateway, call::Target, flight::Landing};
use crate::{
    audit::Outcome,
    catalog::search::{self, CALL, CALL_READ_ONLY, HIGHEST_LIMIT, SEARCH, USUAL_LIMIT},
    config::near_miss,
    wire::{Json, ListKind, Method, Object, Reply, RpcError},
};

/// Which of the three a request came through.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Door {
    Search,
    ReadOnly,
    Any,
}

impl Gateway {
    /// If `params` call one of the three, says which, and makes them name the tool behind it.
    pub(super) fn open_door(
        &self,
        caller: &Caller,
        method: &Method,
        params: &mut Object,
    ) -> Option<Door> {
        let name = params
            .text("name")
            .filter(|name| *method == Method::CallTool && search::is_own(name))?;
        if !self.catalog.seat(&caller.viewpoint()).ok()?.view.is_searched() {
            return None;
        }
        let door = match &*name {
            SEARCH => return Some(Door::Search),
            CALL_READ_ONLY => Door::ReadOnly,
            _ => Door::Any,
        };
        let inner = params.object("arguments").unwrap_or_default();
        params.set("name", &*inner.text("name").unwrap_or_default());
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
        Some(door)
    }

    pub(super) async fn search(&self, caller: &Caller, params: &Object) -> Landing {
        match self.find_tools(caller, params.object("arguments").unwrap_or_default()).await {
            Ok(result) => Landing::Ended(Outcome::Ok, Ok(result)),
            Err(error) => Landing::failed(&Method::CallTool, Outcome::ToolError, error),
        }
    }

    async fn find_tools(&self, caller: &Caller, arguments: Object) -> Reply {
        let query = arguments
            .text("query")
            .ok_or_else(|| RpcError::invalid_params("`query` must be a string"))?
            .into_owned();
        let limit = arguments
            .get("limit")
            .and_then(Json::decode::<f64>)
            .map_or(USUAL_LIMIT, |limit| limit as usize);
        let seat = self
            .catalog
            .seat_for_listing(&caller.viewpoint(), caller.patron(), ListKind::Tools)
            .await?;
        let searching = tokio::task::spawn_blocking(move || {
            seat.view.describe(&query, limit.clamp(1, HIGHEST_LIMIT))
        });
        let found =
            Object::new().with("tools", searching.await.map_err(RpcError::internal)?).to_json();
        // Some hosts show the model only the text, and others only the structure.
        let text = Object::new().with("type", "text").with("text", found.as_str());
        Ok(Object::new().with("content", Json::array([text])).with("structuredContent", found))
    }

    /// What a model is told that has named a tool which is not there.
    pub(super) fn suggest(&self, caller: &Caller, name: &str) -> Landing {
        let name = &name[..name.floor_char_boundary(200)];
        let mut near = IndexSet::new();
        if let Ok(seat) = self.catalog.seat(&caller.viewpoint()) {
            near.extend(
                near_miss(name, seat.view.tools.keys().map(String::as_str)).map(String::from),
            );
            near.extend(seat.view.search(name, 3).into_iter().map(|(name, _)| name.clone()));
        }
        let advice = match Vec::from_iter(near) {
            near if near.is_empty() => format!("Use {SEARCH} to find one"),
            near => format!("Did you mean {}?", near.join(", or ")),
        };
        refuse(format!("Unknown tool: {name}. {advice}"))
    }
}

impl Door {
    pub fn admits(self, name: &str, target: &Target) -> Result<(), Landing> {
        if self == Self::ReadOnly && !target.item.as_ref().is_some_and(|tool| tool.is_read_only) {
            return Err(refuse(format!("{name} is not read-only: call it with {CALL}")));
        }
        Ok(())
    }
}

fn refuse(why: String) -> Landing {
    Landing::failed(&Method::CallTool, Outcome::Denied, RpcError::invalid_params(why))
}
