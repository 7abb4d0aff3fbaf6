//! What the tests share. See `tests/puppet` for the server that most of them put behind the gateway.

mod client;
mod sandbox;

use std::time::Duration;

use serde_json::Value;

pub use self::{
    client::{Client, LEGACY, MODERN, Options},
    sandbox::{Sandbox, example},
};

/// Far longer than anything should take. It turns a hang into a failure, and times nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `probe` finds something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        match probe().await {
            Some(found) => return found,
            None => assert!(began.elapsed() < PATIENCE, "it never happened that {what}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// The first text of a tool's result, in a whole response.
#[track_caller]
pub fn text(response: &Value) -> &str {
    response["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("no text in {response}"))
}

/// One member of each object in an array.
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

/// Whether the process runs. One that only waits to be reaped does not.
pub fn is_alive(pid: u32) -> bool {
    use sysinfo::{Pid, ProcessStatus, ProcessesToUpdate, System};
    let (mut system, pid) = (System::new().unwrap(), Pid::from_u32(pid));
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|process| process.status() != ProcessStatus::Zombie)
}

pub async fn gone(pid: u32) {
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

/// One of the figures in `/proc/PID/status`, in bytes.
#[cfg(target_os = "linux")]
pub fn memory_of(pid: u32, figure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    1024 * line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
}
