//! Several hosts on one desktop, each of which runs plain `mcpbay serve` in its own project.

#[cfg(unix)]
mod failures;
mod folders;
mod lifetime;
mod sharing;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

/// Creates the project folder of this name if need be, and returns its path.
fn project(sandbox: &Sandbox, name: &str) -> PathBuf {
    let folder: PathBuf = sandbox.path("projects").join(name).components().collect();
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Prepares `mcpbay serve` as a host in this project would.
fn serve_in(sandbox: &Sandbox, name: &str) -> Command {
    let mut command = sandbox.command(&["serve"]);
    command.current_dir(project(sandbox, name));
    command
}

/// Starts a legacy host in this project.
async fn host(sandbox: &Sandbox, project: &str) -> Client {
    host_with(sandbox, project, &[], &[]).await
}

/// Starts a legacy host that has more arguments for `serve`, and more variables.
async fn host_with(
    sandbox: &Sandbox,
    project: &str,
    args: &[&str],
    variables: &[(&str, &str)],
) -> Client {
    let mut command = serve_in(sandbox, project);
    command.args(args).envs(variables.iter().copied());
    Client::stdio(command, LEGACY.into()).await
}

/// Returns the files with this extension among the gateways' records and sockets.
fn run_files(state: &Path, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(state.join("run")).into_iter().flatten().map(|it| it.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// Returns the records of the background gateways.
fn background_records(state: &Path) -> Vec<Value> {
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok();
    let records = run_files(state, "json").into_iter().filter_map(read);
    records.filter(|record| record["kind"] == "background").collect()
}

/// Returns the process id of the background gateway, and asserts that there is exactly one.
#[track_caller]
fn gateway_pid(sandbox: &Sandbox) -> u32 {
    let records = background_records(&sandbox.path("state"));
    assert_eq!(records.len(), 1, "{records:?}");
    serde_json::from_value(records[0]["pid"].clone()).unwrap()
}

/// Returns the process id of the puppet `p` that serves this host.
async fn server_pid(host: &Client) -> u32 {
    host.ask("p__pid").await.parse().unwrap()
}

/// Calls a tool whose result is JSON text.
async fn ask_json(host: &Client, tool: &str) -> Value {
    serde_json::from_str(&host.ask(tool).await).unwrap()
}

#[track_caller]
fn assert_failed(response: &Value) {
    assert!(response["error"].is_object() || response["result"]["isError"] == true, "{response}");
}
