//! The puppet's side of the protocol.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::Path,
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::{Script, tools};

pub type Out = UnboundedSender<String>;
/// A result as JSON text, or an error.
pub type Reply = Result<String, Value>;

pub struct Server {
    pub script: Script,
    pub tools: Mutex<Vec<String>>,
    pub counter: AtomicU64,
    pub note: Mutex<String>,
    /// The stream for messages that belong to no call.
    pub notifications: Mutex<Option<Out>>,
    /// The requests to the client that wait for a response, by id.
    pub questions: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    pub sessions: Mutex<Vec<String>>,
    log: File,
}

#[derive(Deserialize)]
struct Envelope {
    id: Option<Value>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
}

pub struct Request {
    pub params: Value,
    /// The `params` exactly as they came.
    pub raw: String,
    pub headers: Value,
    pub out: Out,
}

impl Server {
    pub fn new(script: Script, log: &Path) -> Arc<Self> {
        let tools = script
            .tools
            .clone()
            .unwrap_or_else(|| tools::ALL.split_whitespace().map(String::from).collect());
        Arc::new(Self {
            script,
            tools: Mutex::new(tools),
            counter: AtomicU64::new(0),
            note: Mutex::default(),
            notifications: Mutex::default(),
            questions: Mutex::default(),
            sessions: Mutex::default(),
            log: File::options().create(true).append(true).open(log).unwrap(),
        })
    }

    pub fn record(&self, entry: Value) {
        (&self.log).write_all(format!("{entry}\n").as_bytes()).unwrap();
    }

    pub fn announce(&self, method: &str, params: Value) {
        if let Some(out) = &*self.notifications.lock() {
            let _ = out.send(notification(method, params));
        }
    }

    /// Logs and handles a message. Returns whether it is a request, whose reply will go to `out`.
    pub fn receive(self: &Arc<Self>, text: &str, headers: Value, out: Out) -> bool {
        let Envelope { id, method, params } = serde_json::from_str(text).unwrap();
        let raw = params.map_or("{}".into(), |params| params.get().to_owned());
        // Some tests send what `Value` cannot hold, and look only at the raw text.
        let params: Value =
            serde_json::from_str(&raw).unwrap_or_else(|_| json!({ "name": "echo" }));
        self.record(json!({ "method": method, "id": id, "params": if raw.len() < 4096 { &params } else { &Value::Null } }));
        let (Some(id), Some(method)) = (id.clone(), method) else {
            if let Some(asker) = id.and_then(|id| self.questions.lock().remove(&id.to_string())) {
                let _ = asker.send(serde_json::from_str(text).unwrap());
            }
            return false;
        };
        let server = self.clone();
        tokio::spawn(async move {
            let request = Request { params, raw, headers, out: out.clone() };
            // The id comes last, as the TypeScript SDK has it.
            let _ = match server.serve(&method, &id, &request).await {
                Some(Ok(result)) => {
                    out.send(format!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#))
                }
                Some(Err(error)) => {
                    out.send(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string())
                }
                None => Ok(()),
            };
        });
        true
    }

    async fn serve(&self, method: &str, id: &Value, request: &Request) -> Option<Reply> {
        let (script, params) = (&self.script, &request.params);
        let mut server_info = json!({
            "capabilities": {
                "tools": { "listChanged": true }, "prompts": {}, "logging": {}, "completions": {},
                "resources": { "subscribe": true },
            },
            "serverInfo": { "name": "puppet", "version": "1" },
            "instructions": script.instructions,
        });
        let named = |key: &str, names: &[String]| {
            names.iter().map(|name| json!({ "name": name, key: name })).collect::<Value>()
        };
        let result = match (method, script.probe.as_str()) {
            ("initialize", _) if script.legacy.as_deref() == Some("none") => {
                return Some(Err(error(-32022)));
            }
            ("initialize", _) => {
                server_info["protocolVersion"] =
                    script.legacy.as_deref().map_or(params["protocolVersion"].clone(), Value::from);
                server_info
            }
            ("server/discover", "modern") => {
                server_info["supportedVersions"] = json!(["2026-07-28"]);
                server_info
            }
            ("server/discover", "invalid") => return Some(Err(error(-32602))),
            ("server/discover", "silence") => return None,
            ("server/discover", "empty") => json!({}),
            ("server/discover", "exit") => std::process::exit(1),
            ("subscriptions/listen", "modern") => {
                let tag = json!({ "io.modelcontextprotocol/subscriptionId": id });
                let accepted = json!({ "_meta": tag, "notifications": params["notifications"] });
                let _ = request
                    .out
                    .send(notification("notifications/subscriptions/acknowledged", accepted));
                *self.notifications.lock() = Some(request.out.clone());
                return None;
            }
            ("ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe", _) => {
                json!({})
            }
            ("tools/list", _) => return Some(Ok(self.tools_page(params["cursor"].as_str()))),
            ("tools/call", _) => return tools::call(self, request).await,
            ("prompts/list", _) => json!({ "prompts": named("title", &script.prompts) }),
            ("resources/list", _) => {
                tools::sleep_for(script.resources_ms).await;
                if let Some(cue) = &script.resources_until {
                    tools::wait_for_cue(cue).await;
                }
                json!({ "resources": named("uri", &script.resources) })
            }
            ("resources/templates/list", _) => {
                json!({ "resourceTemplates": named("uriTemplate", &script.templates) })
            }
            ("prompts/get", _) => {
                let link = json!({ "type": "resource_link", "name": params["name"], "uri": "memo:from-prompt" });
                json!({ "messages": [{ "role": "user", "content": link }] })
            }
            ("resources/read", _) if params["uri"] == "memo:missing" => {
                return Some(Err(
                    json!({ "code": -32002, "message": "no", "data": { "uri": params["uri"] } }),
                ));
            }
            ("resources/read", _) => {
                json!({ "contents": [{ "uri": params["uri"], "text": tools::whose(params["uri"].as_str()?) }] })
            }
            ("completion/complete", _) => {
                json!({ "completion": { "values": [params["ref"].to_string()] } })
            }
            ("tasks/get" | "tasks/cancel" | "tasks/update", "modern") => {
                let link = json!({ "type": "resource_link", "name": "made", "uri": "memo:made" });
                json!({ "taskId": params["taskId"], "status": "completed", "statusMessage": params["taskId"], "result": { "content": [link] } })
            }
            _ => return Some(Err(error(-32601))),
        };
        Some(Ok(result.to_string()))
    }

    fn tools_page(&self, cursor: Option<&str>) -> String {
        let tools = self.tools.lock();
        // The first cursor is the empty string, which is a valid cursor.
        let page =
            cursor.filter(|_| !self.script.always_has_more).map_or(0, |cursor| cursor.len() + 1);
        let size = self.script.page_size.unwrap_or(usize::MAX / 2);
        let definitions =
            tools.iter().skip(page * size).take(size).map(|tool| match tool.starts_with('{') {
                true => tool.clone(),
                false => json!({ "name": tool, "inputSchema": { "type": "object" } }).to_string(),
            });
        let next = if (page + 1) * size < tools.len() {
            format!(r#","nextCursor":"{}""#, "x".repeat(page))
        } else {
            String::new()
        };
        let next = if self.script.always_has_more { r#","nextCursor":"""# } else { &next };
        format!(r#"{{"tools":[{}]{next}}}"#, definitions.collect::<Vec<_>>().join(","))
    }
}

pub fn notification(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()
}

fn error(code: i32) -> Value {
    json!({ "code": code, "message": "refused" })
}
