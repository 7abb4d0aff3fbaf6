//! Builds the gateway's entry in each host's format. This module reads no files and no environment.

use std::time::Duration;

use serde_json::{Value, json};
use toml_edit::DocumentMut;
use url::Url;

use crate::{
    config::Config,
    hosts::{ENTRY_NAME, Host, json::Members, toml},
};

/// The gateway's server entry in a host's config.
pub(crate) struct Entry {
    pub name: String,
    pub transport: EntryTransport,
    /// The tools that the host must ask about, as the gateway lists them.
    pub confirm: Vec<String>,
    /// The longest time that a call may go without progress, including the server's start.
    progress_timeout: Duration,
    /// The longest time that a whole call may take.
    call_timeout: Duration,
}

/// How the host connects to the gateway.
pub(crate) enum EntryTransport {
    Stdio {
        command: String,
        args: Vec<String>,
        /// The variables that are set to fixed values in every host.
        env: Vec<(String, String)>,
        /// The variables that are taken from the host's environment, if the host supports that.
        variables: Vec<Variable>,
    },
    Url {
        url: Url,
        token: Option<Variable>,
    },
}

/// An environment variable that the gateway needs. Its value is written into the entry only for a
/// host that cannot look it up.
pub(crate) struct Variable {
    pub name: String,
    pub value: Option<String>,
}

impl Variable {
    /// Returns a reference to the variable in the host's syntax, or the value if the host has none.
    fn text_for(&self, host: Host) -> Option<String> {
        let name = &self.name;
        match host {
            _ if host.needs_values() => self.value.clone(),
            Host::ClaudeCode | Host::Gemini => Some(format!("${{{name}}}")),
            _ => Some(format!("${{env:{name}}}")),
        }
    }
}

impl Host {
    /// Whether the host needs literal values, because its entries cannot refer to variables.
    pub(crate) fn needs_values(self) -> bool {
        matches!(self, Self::CherryStudio | Self::ClaudeDesktop)
    }
}

impl Entry {
    /// Creates an entry whose timeouts are at least as long as those of `config`, because the
    /// gateway's timeout errors are more informative than the host's.
    pub(crate) fn new(transport: EntryTransport, config: &Config) -> Self {
        let waits = config.servers.iter().map(|it| it.timeout.0 + it.backend.start_timeout.0);
        let call_timeout = config.limits.call_time.0;
        let progress_timeout = waits.max().unwrap_or(call_timeout).min(call_timeout);
        let name = ENTRY_NAME.into();
        Self { name, transport, confirm: Vec::new(), progress_timeout, call_timeout }
    }

    /// Returns the text to paste into the host's config.
    pub(crate) fn snippet(&self, host: Host) -> String {
        let entry = json!({ &self.name: self.settings(host) });
        let file = Members::from_iter([(host.servers_key().to_owned(), entry)]);
        if host != Host::Codex {
            return format!("{:#}\n", Value::from(file));
        }
        let mut document = DocumentMut::new();
        toml::update(&mut document, &Members::new(), &file);
        document.to_string()
    }

    pub(super) fn settings(&self, host: Host) -> Members {
        let is_stdio = matches!(self.transport, EntryTransport::Stdio { .. });
        let kind = match host {
            Host::CherryStudio | Host::ClaudeCode | Host::Cursor | Host::VsCode if is_stdio => {
                "stdio"
            }
            Host::CherryStudio => "streamableHttp",
            Host::ClaudeCode | Host::VsCode => "http",
            _ => "",
        };
        let prompts = self.confirm.iter().map(|tool| (tool, json!({ "approval_mode": "prompt" })));
        let call_millis = self.call_timeout.as_millis().min(i32::MAX as u128);
        let host_specific = match host {
            Host::CherryStudio => json!({
                "timeout": self.progress_timeout.as_secs(),
                "longRunning": true,
                "disabledAutoApproveTools": self.confirm,
            }),
            Host::Codex => json!({
                // Otherwise Codex may begin its first turn without the tools.
                "required": is_stdio.then_some(true),
                "startup_timeout_sec": 30,
                "tool_timeout_sec": self.call_timeout.as_secs(),
                "tools": prompts.collect::<Value>(),
            }),
            Host::Gemini => json!({ "timeout": call_millis }),
            _ => json!({}),
        };
        let parts = [json!({ "type": kind }), self.transport.settings(host), host_specific];
        let members = parts.iter().filter_map(Value::as_object).flatten();
        let is_empty = |value: &Value| matches!(&*value.to_string(), "null" | "[]" | "{}" | "\"\"");
        let members = members.filter(|(_, value)| !is_empty(value));
        members.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl EntryTransport {
    /// Returns the keys that tell this host how to reach the gateway.
    fn settings(&self, host: Host) -> Value {
        let (command, args, env, variables) = match self {
            Self::Stdio { command, args, env, variables } => (command, args, env, variables),
            Self::Url { url, token } => return remote(host, url, token.as_ref()),
        };
        let mut env: Members = env.iter().map(|(name, text)| (name.clone(), json!(text))).collect();
        let member = |it: &Variable| Some((it.name.clone(), it.text_for(host)?.into()));
        let mut forwarded = Vec::new();
        match host {
            // Claude Code passes on its whole environment.
            Host::ClaudeCode => {}
            Host::Codex => forwarded.extend(variables.iter().map(|variable| &variable.name)),
            _ => env.extend(variables.iter().filter_map(member)),
        }
        json!({ "command": command, "args": args, "env": env, "env_vars": forwarded })
    }
}

fn remote(host: Host, url: &Url, token: Option<&Variable>) -> Value {
    let bearer = token
        .map(|token| format!("Bearer {}", token.text_for(host).unwrap_or("YOUR-TOKEN".into())));
    let url_key = match host {
        Host::Codex => {
            return json!({ "url": url, "bearer_token_env_var": token.map(|it| &it.name) });
        }
        // Claude Desktop's config accepts only programs, so `mcp-remote` connects to the URL.
        Host::ClaudeDesktop => {
            let mut args = vec!["-y", "mcp-remote", url.as_str()];
            args.extend((url.scheme() == "http").then_some("--allow-http"));
            args.extend(bearer.iter().flat_map(|_| ["--header", "Authorization:${AUTHORIZATION}"]));
            let env = bearer.map(|bearer| json!({ "AUTHORIZATION": bearer }));
            return json!({ "command": "npx", "args": args, "env": env });
        }
        Host::CherryStudio => "baseUrl",
        Host::Gemini => "httpUrl",
        Host::Windsurf => "serverUrl",
        Host::ClaudeCode | Host::Cursor | Host::VsCode => "url",
    };
    json!({ url_key: url, "headers": bearer.map(|bearer| json!({ "Authorization": bearer })) })
}
