//! A scriptable MCP server that writes its JSON by hand, so that it can misbehave as real ones do.
//!
//! `puppet SCRIPT.json` serves stdio, and `puppet SCRIPT.json --http ADDR` serves `/mcp` and `/sse`.
//! All that it receives is appended to `SCRIPT.log`.

mod http;
mod server;
mod tools;

use std::{env, io::Write, path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::mpsc,
};

use self::server::Server;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// Names, or whole definitions as JSON text. By default, all that `tools.rs` has.
    tools: Option<Vec<String>>,
    page_size: Option<usize>,
    prompts: Vec<String>,
    resources: Vec<String>,
    templates: Vec<String>,
    instructions: Option<String>,
    /// The legacy revision that it agrees to; by default the client's. "none" refuses the handshake.
    legacy: Option<String>,
    /// How it meets `server/discover`: "modern", "invalid", "silence", "empty", "exit", or else
    /// with -32601.
    probe: String,
    start_ms: u64,
    /// Outlives its input, and ignores SIGTERM.
    stubborn: bool,
    /// Exits at once, after writing this to stderr.
    dies_saying: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args: Vec<_> = env::args().collect();
    let path = PathBuf::from(&args[1]);
    let script: Script = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let server = Server::new(script, &path.with_extension("log"));
    server.record(serde_json::json!({ "started": std::process::id() }));
    if let Some(last_words) = &server.script.dies_saying {
        eprintln!("{last_words} {}", env::var("API_KEY").unwrap_or_default());
        std::process::exit(3);
    }
    #[cfg(unix)]
    let _ignored = server
        .script
        .stubborn
        .then(|| tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()));
    tokio::time::sleep(Duration::from_millis(server.script.start_ms)).await;
    if args.get(2).is_some_and(|flag| flag == "--http") {
        return http::serve(server, &args[3]).await;
    }

    let (out, mut lines_out) = mpsc::unbounded_channel::<String>();
    *server.standing.lock() = Some(out.clone());
    std::thread::spawn(move || {
        while let Some(line) = lines_out.blocking_recv() {
            let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
        }
    });
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        server.receive(&line, Value::Null, out.clone());
    }
    if server.script.stubborn {
        tokio::time::sleep(Duration::from_secs(120)).await;
    }
    std::process::exit(0);
}
