//! Dispatches each request to the code that serves its method.

use rmcp::model::ErrorCode;
use serde_json::json;

use super::{
    Caller, Gateway,
    bridge::{request_once, translate},
    call::{self, check_keys},
    session::parse_log_level,
};
use crate::wire::{Json, ListKind, Method, Object, Reply, Request, Revision, RpcError, meta};

const INVALID_REF: &str = "`ref` must be a ref/prompt or a ref/resource";

impl Gateway {
    /// Serves one request. Dropping the future cancels it.
    pub(crate) async fn handle(&self, caller: &Caller, request: Request) -> Reply {
        caller.reservation.iter().for_each(|it| it.add(caller.client.overhead()));
        let reply = match request.method {
            Method::CallTool | Method::GetPrompt | Method::ReadResource => {
                call::run(self, caller, request).await
            }
            // This future is boxed so that it does not enlarge the future of every call.
            _ => caller.sink.fit(Box::pin(self.serve(caller, request)).await),
        };
        reply.map(
            |result| if caller.is_modern() { translate::with_result_type(result) } else { result },
        )
    }

    /// Serves a request that is not a tool call, a prompt or a read.
    async fn serve(&self, caller: &Caller, Request { id, method, params }: Request) -> Reply {
        let is_modern = caller.is_modern();
        if method == Method::Ping && !is_modern {
            return Ok(Object::new());
        }
        let _permit = caller.share.begin_call()?;
        check_keys(&params)?;
        let result = match (&method, is_modern) {
            (Method::Initialize, false) => {
                let result = self.describe(caller).await?;
                let result = result.with("protocolVersion", caller.client.revision.as_str());
                result.with("serverInfo", meta::GATEWAY_INFO.clone())
            }
            (Method::Discover, true) => {
                let versions = Json::of(&Revision::NEWEST_FIRST);
                translate::uncached(
                    self.describe(caller).await?.with("supportedVersions", versions),
                )
            }
            (Method::Complete, _) => self.complete(caller, params).await?,
            (Method::SetLevel, false) => self.set_log_level(caller, &params).await?,
            (Method::Subscribe | Method::Unsubscribe, false) => {
                self.subscriptions.subscribe(caller, &method, &params).await?
            }
            (Method::Listen, true) => {
                self.subscriptions.listen(caller, id, &params, self.draining.cancelled()).await?
            }
            (Method::GetTask | Method::UpdateTask | Method::CancelTask, true) => {
                self.tasks.handle(caller, method, params).await?
            }
            _ => match ListKind::listed_by(&method) {
                Some(kind) => self.list(caller, kind, &params).await?,
                None => return Err(RpcError::method_not_found(method)),
            },
        };
        let reply = Ok(if is_modern { translate::with_server_info(result) } else { result });
        caller.reserve_reply(&reply)?;
        reply
    }

    /// Builds the common part of the `initialize` and `server/discover` results. It advertises
    /// every capability that the gateway can relay, because no server is asked at this point.
    async fn describe(&self, caller: &Caller) -> Reply {
        let mut capabilities = json!({
            "tools": { "listChanged": true },
            "prompts": { "listChanged": true },
            "resources": { "subscribe": true, "listChanged": true },
            "logging": {},
            "completions": {},
        });
        if caller.is_modern() {
            capabilities["extensions"] =
                json!({ meta::TASKS_EXTENSION: {}, meta::APPS_EXTENSION: {} });
        }
        let mut result = Object::new().with("capabilities", capabilities);
        if let Some(instructions) = &self.catalog.bind(&caller.selector).await?.view.instructions {
            result.set("instructions", &**instructions);
        }
        Ok(result)
    }

    async fn list(&self, caller: &Caller, kind: ListKind, params: &Object) -> Reply {
        if params.has("cursor") {
            return Err(RpcError::invalid_params("Invalid cursor: every list comes in one page"));
        }
        let bound = self.catalog.bind_for_listing(&caller.selector, kind).await?;
        let result = Object::new().with(kind.key(), bound.view.list(kind).clone());
        if caller.is_modern() {
            return Ok(translate::uncached(result));
        }
        if let Some(listener) = caller.listener() {
            listener.mark_seen(&self.sessions.listeners, &bound, kind);
        }
        Ok(result)
    }

    async fn set_log_level(&self, caller: &Caller, params: &Object) -> Reply {
        let level = parse_log_level(params.get("level").unwrap_or(&Json::NULL))?;
        caller.session.iter().for_each(|session| session.set_log_level(level));
        // A server that starts later gets the level before its first call.
        let bound = self.catalog.bind(&caller.selector).await?;
        for connection in bound.reachable().filter_map(|instance| instance.connection()) {
            tokio::spawn(async move { connection.lower_log_level(level).await });
        }
        Ok(Object::new())
    }

    async fn complete(&self, caller: &Caller, mut params: Object) -> Reply {
        let mut reference = caller.open(&params, "ref")?.unwrap_or_default();
        if let Some(key) = reference.ambiguous(&["type", "name", "uri"]) {
            return Err(RpcError::ambiguous_key(key));
        }
        let (method, key) = match reference.text("type").as_deref() {
            Some("ref/prompt") => (Method::GetPrompt, "name"),
            Some("ref/resource") => (Method::ReadResource, "uri"),
            _ => return Err(RpcError::invalid_params(INVALID_REF)),
        };
        let subject = reference.text(key).unwrap_or_default().into_owned();
        let target = self.router.locate_or_refuse(caller, &method, &subject).await?;
        let rates = caller.access().rates(&self.config.get());
        self.rate_limiter
            .check_and_count(&caller.user().name, rates)
            .map_err(RpcError::invalid_params)?;
        reference.set(key, target.original.clone());
        params.set("ref", reference);
        match request_once(&self.router, caller, &target, Method::Complete, params).await {
            // The gateway advertises completions whether or not this server has any.
            Err(error) if error.is(ErrorCode::METHOD_NOT_FOUND) => {
                Ok(Object::new().with("completion", json!({ "values": [] })))
            }
            reply => reply,
        }
    }
}
