//! The puppet's tools. A tool that is not listed here returns the script's name and its own.
//!
//! Every tool first sleeps for its argument `ms`, and then waits for the cue that its argument
//! `until` names. A test gives a cue with `Sandbox::cue`.

use std::{
    env, io::Write, path::Path, process::Command, sync::atomic::Ordering::Relaxed, time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

use crate::server::{Reply, Request, Server, notification};

pub const ALL: &str = "echo raw fail count note pid env argv headers sleep progress log ask big noise \
                       fork crash freeze grow touch forget";

const CUE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Prefixes `what` with the script's name, so that a test can tell which puppet replied.
pub fn whose(what: &str) -> String {
    let script = env::args().nth(1).unwrap();
    format!("{}:{what}", Path::new(&script).file_stem().unwrap().display())
}

pub async fn call(server: &Server, request: &Request) -> Option<Reply> {
    let Request { params, out, .. } = request;
    let arguments = &params["arguments"];
    let number = |key: &str| arguments[key].as_u64().unwrap_or(0);
    let word = |key: &str| arguments[key].as_str().unwrap_or_default();
    sleep_for(number("ms")).await;
    if let Some(cue) = arguments["until"].as_str() {
        wait_for_cue(cue).await;
    }

    let text = match params["name"].as_str()? {
        "echo" => request.raw.clone(),
        "raw" => return Some(Ok(word("result").to_owned())),
        "fail" => return Some(Err(arguments.clone())),
        "count" => (server.counter.fetch_add(1, Relaxed) + 1).to_string(),
        "note" => std::mem::replace(&mut *server.note.lock(), word("text").to_owned()),
        "pid" => std::process::id().to_string(),
        "env" => env::vars().map(|(name, value)| (name, Value::from(value))).collect::<Value>().to_string(),
        "argv" => json!({ "args": env::args().skip(2).collect::<Vec<_>>(), "cwd": env::current_dir().ok() }).to_string(),
        "headers" => request.headers.to_string(),
        "sleep" => word("text").to_owned(),
        "progress" => {
            for step in 1..=number("steps") {
                let report = json!({ "progressToken": params["_meta"]["progressToken"], "progress": step, "message": word("text") });
                out.send(notification("notifications/progress", report)).ok()?;
                sleep_for(number("every")).await;
            }
            "done".into()
        }
        "log" => {
            for level in ["debug", "error"] {
                out.send(notification("notifications/message", json!({ "level": level, "data": word("text") }))).ok()?;
            }
            "done".into()
        }
        "ask" => return ask(server, request).await,
        "big" => "x".repeat(number("bytes") as usize),
        "noise" => {
            std::io::stderr().write_all(format!("{}\n", "noise ".repeat(10)).repeat(4500).as_bytes()).unwrap();
            std::io::stdout().write_all(b"Server running!\n\n\xc4\xe3\xba\xc3\n42\n").unwrap();
            "done".into()
        }
        "fork" => Command::new("sh").args(["-c", "trap '' TERM; exec sleep 120"]).spawn().unwrap().id().to_string(),
        "crash" => {
            eprintln!("{}", word("text"));
            std::process::exit(7);
        }
        // Blocks the only thread, so that nothing is read until `for` ms after `after_cue`.
        "freeze" => {
            while arguments["after_cue"].as_str().is_some_and(|cue| !has_cue(cue)) {
                std::thread::sleep(CUE_POLL_INTERVAL);
            }
            std::thread::sleep(Duration::from_millis(number("for")));
            "thawed".into()
        }
        "grow" => {
            server.tools.lock().pop_if(|_| arguments["replaces_last"] == true);
            server.tools.lock().push(word("name").to_owned());
            (0..number("notices")).for_each(|_| server.announce("notifications/tools/list_changed", json!({})));
            "done".into()
        }
        "touch" => {
            let about = if word("uri").is_empty() { "tasks" } else { "resources/updated" };
            server.announce(&format!("notifications/{about}"), arguments.clone());
            "done".into()
        }
        "forget" => std::mem::take(&mut *server.sessions.lock()).len().to_string(),
        other => whose(other),
    };
    Some(Ok(as_text(&text)))
}

/// Sends the client a server request in the form of the call's era, and returns the whole response
/// as text.
async fn ask(server: &Server, Request { params, out, .. }: &Request) -> Option<Reply> {
    let arguments = &params["arguments"];
    let form = json!({ "message": arguments["text"], "requestedSchema": { "type": "object", "properties": {} } });
    let mut question = json!({
        "method": arguments.get("method").unwrap_or(&json!("elicitation/create")),
        "params": arguments.get("params").unwrap_or(&form),
    });
    if params["_meta"].get("io.modelcontextprotocol/protocolVersion").is_some() {
        return Some(Ok(match params["inputResponses"].get("q") {
            Some(answer) => as_text(&json!({ "result": answer, "state": params["requestState"] }).to_string()),
            None => json!({ "resultType": "input_required", "inputRequests": { "q": question }, "requestState": "kept" }).to_string(),
        }));
    }
    let (asker, answer) = oneshot::channel();
    question["id"] = format!("q{}", fastrand::u64(..)).into();
    question["jsonrpc"] = "2.0".into();
    server.questions.lock().insert(question["id"].to_string(), asker);
    out.send(question.to_string()).ok()?;
    let answer = answer.await.ok()?;
    server.record(json!({ "method": "answered" }));
    Some(Ok(as_text(&answer.to_string())))
}

fn as_text(text: &str) -> String {
    json!({ "content": [{ "type": "text", "text": text }] }).to_string()
}

/// A cue is a file `NAME.cue` beside the script.
fn has_cue(name: &str) -> bool {
    Path::new(&env::args().nth(1).unwrap()).with_file_name(format!("{name}.cue")).exists()
}

pub async fn wait_for_cue(name: &str) {
    while !has_cue(name) {
        sleep(CUE_POLL_INTERVAL).await;
    }
}

pub async fn sleep_for(ms: u64) {
    if ms > 0 {
        sleep(Duration::from_millis(ms)).await;
    }
}
