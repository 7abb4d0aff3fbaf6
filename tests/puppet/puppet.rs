//! A scriptable MCP server that writes its JSON by hand, so that it can misbehave as real ones do.
//!
//! `puppet SCRIPT.json` serves stdio. With `--http ADDR` it serves `/mcp` and `/sse` instead. It
//! appends each message that it receives to `SCRIPT.log`, and its process id to `SCRIPT.pids`.

mod http;
mod sdk;
mod server;
mod tools;

use std::{env, fs::File, io::Write, path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    sync::mpsc,
};

use self::server::Server;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// The tools to list, as names or as whole JSON definitions. The default is [`tools::ALL`].
    tools: Option<Vec<String>>,
    page_size: Option<usize>,
    /// Sends `"nextCursor": ""` with each whole list.
    always_has_more: bool,
    /// How long `resources/list` takes.
    resources_ms: u64,
    /// The cue that `resources/list` then waits for.
    resources_until: Option<String>,
    prompts: Vec<String>,
    resources: Vec<String>,
    templates: Vec<String>,
    instructions: Option<String>,
    /// The legacy revision to negotiate, by default the client's. "none" rejects the handshake.
    legacy: Option<String>,
    /// The response to `server/discover`: "modern", "invalid", "silence", "empty", "exit" or
    /// "crash" (HTTP 500). Any other value gives the error -32601.
    probe: String,
    start_ms: u64,
    /// Does not start until `SCRIPT.cue` exists.
    starts_on_cue: bool,
    /// Serves `sdk.rs` instead.
    sdk: bool,
    /// Keeps running after its input closes, and ignores SIGTERM.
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
    let mut pids =
        File::options().create(true).append(true).open(path.with_extension("pids")).unwrap();
    pids.write_all(format!("{}\n", std::process::id()).as_bytes()).unwrap();
    if let Some(message) = &server.script.dies_saying {
        eprintln!("{message} {}", env::var("API_KEY").unwrap_or_default());
        std::process::exit(3);
    }
    #[cfg(unix)]
    let _ignored = server
        .script
        .stubborn
        .then(|| tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()));
    tokio::time::sleep(Duration::from_millis(server.script.start_ms)).await;
    if server.script.starts_on_cue {
        tools::wait_for_cue(path.file_stem().unwrap().to_str().unwrap()).await;
    }
    let mut listener = None;
    if args.get(2).is_some_and(|flag| flag == "--http") {
        let bound = listener.insert(TcpListener::bind(&args[3]).await.unwrap());
        println!("{}", bound.local_addr().unwrap());
    }
    if server.script.sdk {
        return sdk::serve(server, listener).await;
    }
    if let Some(listener) = listener {
        return http::serve(server, listener).await;
    }

    let (out, mut lines_out) = mpsc::unbounded_channel::<String>();
    *server.notifications.lock() = Some(out.clone());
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
