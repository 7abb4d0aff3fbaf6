//! A stdio server that misbehaves once a tool tells it how. It ends with its input.

use std::{
    io::{self, BufRead, Write},
    thread,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

const TOOLS: [&str; 7] = ["echo", "guarded", "big", "schema", "flap", "junk", "chatter"];
const CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;

#[derive(Deserialize)]
struct Request {
    id: Option<Value>,
    method: String,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    name: String,
}

pub fn serve() -> anyhow::Result<()> {
    let (mut properties, mut listings) = (json!({}), 0);
    let mut keeps_changing = false;
    for line in io::stdin().lock().lines() {
        let Request { id: Some(id), method, params } = serde_json::from_str(&line?)? else {
            continue;
        };
        let result = match (&*method, &*params.name) {
            ("initialize", _) => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": { "listChanged": true }, "resources": { "subscribe": true } },
            }),
            ("tools/list", _) => {
                listings += usize::from(keeps_changing);
                let tool = |name: &str, properties: &Value| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
                let steady = TOOLS.map(|name| tool(name, &json!({ "paths": {} })));
                let changing = tool(&format!("version{listings}"), &properties);
                json!({ "tools": ([&steady[..], &[changing]].concat()) })
            }
            ("tools/call", "big") => {
                json!({ "content": [{ "type": "text", "text": "x".repeat(8 << 20) }] })
            }
            ("tools/call", tool) => {
                keeps_changing |= matches!(tool, "schema" | "flap");
                if tool == "schema" {
                    properties = (0..60_000).map(|number| (format!("p{number}"), true)).collect();
                }
                start_misbehaving(tool);
                json!({ "content": [] })
            }
            _ => json!({}),
        };
        print_lines(&json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string());
    }
    Ok(())
}

fn start_misbehaving(tool: &str) {
    let repeat = |gap_ms, act: fn()| {
        thread::spawn(move || {
            loop {
                act();
                thread::sleep(Duration::from_millis(gap_ms));
            }
        });
    };
    match tool {
        "schema" | "flap" => repeat(20, || print_lines(CHANGED)),
        "junk" => {
            repeat(0, || print_lines(&"DEBUG polling for work\n".repeat(1000)));
            repeat(0, || eprint!("{}", "DEBUG polling for work\n".repeat(1000)));
        }
        "chatter" => repeat(0, || {
            let log = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"busy"}}"#;
            print_lines(&[log; 100].join("\n"));
        }),
        _ => {}
    }
}

fn print_lines(lines: &str) {
    // The gateway has gone if this fails, and the input is about to end.
    let _ = writeln!(io::stdout().lock(), "{lines}");
}
