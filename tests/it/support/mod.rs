//! Shared helpers. Most tests put the server in `tests/puppet` behind the gateway.

mod client;
mod sandbox;

use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::{
    client::{Client, LEGACY, MODERN, Options},
    sandbox::{Sandbox, example},
};

/// Turns a hang into a failure. It is far longer than anything should take, and measures no speed.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `probe` until it returns `Some`. `what` describes the event, for the failure message.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        match probe().await {
            Some(found) => return found,
            None => assert!(began.elapsed() < HANG_TIMEOUT, "it never happened that {what}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Returns the first text block of the tool result in a JSON-RPC response.
#[track_caller]
pub fn text(response: &Value) -> &str {
    response["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("no text in {response}"))
}

/// Returns the string under `key` of each object in an array.
#[track_caller]
pub fn column(objects: &Value, key: &str) -> Vec<String> {
    let objects = objects.as_array().unwrap_or_else(|| panic!("{objects} is not an array"));
    objects.iter().map(|object| object[key].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Returns the value of `token_sha256` in the config of a user with this token.
pub fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// Whether the process is running. A zombie is not.
pub fn is_alive(pid: u32) -> bool {
    use sysinfo::{Pid, ProcessStatus, ProcessesToUpdate, System};
    let (mut system, pid) = (System::new().unwrap(), Pid::from_u32(pid));
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|process| process.status() != ProcessStatus::Zombie)
}

pub async fn until_exited(pid: u32) {
    eventually(&format!("process {pid} ended"), async || (!is_alive(pid)).then_some(())).await;
}

/// Signals a process that the test has started.
#[cfg(unix)]
pub fn signal(pid: u32, signal: rustix::process::Signal) {
    let _ = rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid.cast_signed()).unwrap(),
        signal,
    );
}

/// Reads a memory figure such as `VmHWM` from `/proc/PID/status`, in bytes.
#[cfg(target_os = "linux")]
pub fn memory_of(pid: u32, figure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    1024 * line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
}
