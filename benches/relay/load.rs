//! The loads: the request of each, and the result that it must get.

use serde_json::{Value, json};

const TOOLS: usize = 1000;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub has_target: bool,
    pub clients: usize,
    /// `pipe` runs over stdio, and `web` over HTTP.
    pub server: &'static str,
    /// The name of a tool to call, or `list` or `read`.
    pub subject: &'static str,
    pub is_modern: bool,
    pub has_modern_server: bool,
    pub setup: Setup,
    /// Multiplies the payload.
    pub times: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Usual,
    /// Through the relay and the background gateway, unless it is private.
    Stdio {
        is_private: bool,
    },
    Sse,
    /// With TLS and OIDC.
    Secure,
    Search,
    TwoCores,
}

impl Load {
    /// Returns all loads. `times` multiplies a small call's clients and a large call's payload.
    pub fn all(times: usize) -> Vec<Self> {
        let small = Self {
            name: "",
            has_target: true,
            clients: 32 * times,
            server: "pipe",
            subject: "echo",
            is_modern: false,
            has_modern_server: false,
            setup: Setup::Usual,
            times: 1,
        };
        let large = Self { clients: 4, times, ..small };
        let targets = [
            Self { name: "Small call, 32 clients, stdio server", ..small },
            Self { name: "Small call, 32 clients, HTTP server", server: "web", ..small },
            Self { name: "1 MiB of text with escapes", subject: "text", ..large },
            Self { name: "1,000 structured rows", subject: "rows", ..large },
            Self { name: "Listing 1,000 tools", subject: "list", ..large },
            Self { name: "One client, HTTP server", server: "web", clients: 1, ..small },
        ];
        let modern = Self { is_modern: true, ..small };
        let stdio = |is_private| Self { setup: Setup::Stdio { is_private }, clients: 1, ..small };
        let others = [
            Self { name: "Modern clients, legacy server", ..modern },
            Self { name: "Legacy clients, modern server", has_modern_server: true, ..small },
            Self { name: "Modern clients and server", has_modern_server: true, ..modern },
            Self { name: "One client over stdio", ..stdio(false) },
            Self { name: "One client over stdio, --private", ..stdio(true) },
            Self { name: "Clients over /sse", setup: Setup::Sse, ..small },
            Self { name: "Clients with TLS and OIDC", setup: Setup::Secure, ..small },
            Self { name: "Through search mode's call_tool", setup: Setup::Search, ..small },
            Self { name: "On two cores", setup: Setup::TwoCores, ..small },
            Self { name: "Server answers in SSE", server: "web", subject: "streamed", ..small },
            Self { name: "100 progress reports", subject: "progress", ..large },
            Self { name: "1 MiB of arguments", subject: "upload", ..large },
            Self { name: "1 MiB image", subject: "image", ..large },
            Self { name: "1 MiB of text, HTTP server", server: "web", subject: "text", ..large },
            Self { name: "1 MiB resource", subject: "read", ..large },
        ];
        targets.into_iter().chain(others.map(|load| Self { has_target: false, ..load })).collect()
    }

    /// Returns how many tools the stdio server has.
    pub fn tools(&self) -> usize {
        TOOLS * if self.subject == "list" { self.times } else { 1 }
    }

    /// Returns the method, and the `params` with `marker` in them.
    pub fn request(&self, prefix: &str, marker: &str) -> (&'static str, Value) {
        let mut params =
            json!({ "name": format!("{prefix}{}", self.subject), "arguments": { "text": marker } });
        match self.subject {
            "list" => return ("tools/list", json!({})),
            "read" => return ("resources/read", json!({ "uri": "bench:text" })),
            "upload" => params["arguments"]["file"] = text(MIB * self.times).into(),
            "progress" => params["_meta"]["progressToken"] = marker.into(),
            _ => {}
        }
        if self.setup == Setup::Search {
            params = json!({ "name": "call_tool", "arguments": params });
        }
        ("tools/call", params)
    }

    pub fn is_right(&self, result: &Value, marker: &str) -> bool {
        if self.subject == "list" {
            let listed = result["tools"].as_array().into_iter().flatten();
            let of_pipe = listed.filter(|tool| {
                tool["name"].as_str().is_some_and(|name| name.starts_with("pipe__"))
            });
            return of_pipe.filter(|tool| tool["inputSchema"] == schema()).count() == self.tools();
        }
        let expected = result_of(self.subject, marker, self.times);
        ["content", "structuredContent", "contents", "isError"].iter().all(|key| {
            result[key] == expected[key] || result[key] == false && expected[key].is_null()
        })
    }
}

pub fn result_of(subject: &str, marker: &str, times: usize) -> Value {
    let size = MIB * times;
    let as_text = |text: &str| json!({ "content": [{ "type": "text", "text": text }] });
    match subject {
        "text" => as_text(&text(size)),
        "read" => json!({ "contents": [{ "uri": "bench:text", "text": text(size) }] }),
        "image" => {
            json!({ "content": [{ "type": "image", "mimeType": "image/png", "data": "iVBO".repeat(size / 4) }] })
        }
        "rows" => {
            let row = |n: u32| json!({ "id": n, "name": format!("item {n}"), "price": f64::from(n) * 1.25, "tags": ["new", "sale"], "active": n.is_multiple_of(2) });
            let mut result = as_text("1000 rows");
            result["structuredContent"] =
                json!({ "rows": (0..1000 * times as u32).map(row).collect::<Value>() });
            result
        }
        _ => as_text(marker),
    }
}

pub fn tools(count: usize) -> Value {
    let real =
        ["echo", "streamed", "progress", "upload", "text", "image", "rows"].map(String::from);
    let names = real.into_iter().chain((0..).map(|n| format!("tool_{n}"))).take(count);
    let description = "Finds the records that match a query, newest first, and returns each with its id and title.";
    json!({ "tools": names.map(|name| json!({ "name": name, "description": description, "inputSchema": schema() })).collect::<Value>() })
}

fn schema() -> Value {
    let properties = json!({
        "text": { "type": "string", "description": "What to look for." },
        "limit": { "type": "integer", "description": "How many to return." },
    });
    json!({ "type": "object", "properties": properties, "required": ["text"] })
}

/// Makes text like source code: a line break, tab, quote or backslash every dozen bytes, and some
/// Chinese.
fn text(bytes: usize) -> String {
    let pieces = [
        "let total = ",
        "\"quoted\"",
        "\n",
        "\n\t",
        "for item in items {",
        "C:\\Users",
        " // 注释",
        "return value;",
        "a plain run of several words ",
    ];
    let (mut random, mut text) = (fastrand::Rng::with_seed(1), String::new());
    while text.len() < bytes {
        text.push_str(pieces[random.usize(..pieces.len())]);
    }
    text
}
