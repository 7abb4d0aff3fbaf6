//! Tags a child in a way that all its descendants inherit, whatever group or session they join.
//!
//! The tag is the soft limit on file locks, which Linux has not enforced since 2.4. Unlike a
//! variable, it survives `env -i` and programs that overwrite their environment, and anyone can
//! read it. Unlike a cgroup it needs no privilege, and unlike a subreaper it needs no process.

use std::{fs, io, process::Stdio};

use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, pidfd_open, pidfd_send_signal, setrlimit,
};
use tokio::process::{Child, Command};

/// Starts a process with a tag. The limit is briefly set on the gateway itself, so the caller must
/// make sure that no other process starts at the same time.
pub(crate) fn spawn(command: &mut Command, tag: Option<u64>) -> io::Result<Child> {
    let usual = getrlimit(Resource::Locks);
    // This fails under a hard limit. Only the child's process group can then be ended.
    let _ = setrlimit(Resource::Locks, Rlimit { current: tag, ..usual });
    let child = command.spawn();
    let _ = setrlimit(Resource::Locks, usual);
    child
}

/// Returns every process that has a tag.
pub(crate) fn scan() -> Vec<(Pid, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter_map(|pid| Some((pid, tag_of(pid)?))).collect()
}

/// Signals the process only if it has this tag. The descriptor keeps naming the same process, even
/// if its id is reused.
pub(crate) fn signal(pid: Pid, tag: u64, signal: Signal) {
    if let Ok(process) = pidfd_open(pid, PidfdFlags::empty())
        && tag_of(pid) == Some(tag)
    {
        let _ = pidfd_send_signal(process, signal);
    }
}

/// Returns the path by which the sweeper runs this program, and the sweeper's stdout. The stdout
/// keeps the program's file open, in case the file is replaced or deleted.
pub(crate) fn own_program() -> io::Result<(std::path::PathBuf, Stdio)> {
    Ok(("/proc/self/fd/1".into(), fs::File::open("/proc/self/exe")?.into()))
}

fn tag_of(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{}/limits", pid.as_raw_pid())).ok()?;
    limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()
}

pub(crate) fn is_own_process_tagged() -> bool {
    getrlimit(Resource::Locks).current.is_some_and(|limit| limit > u32::MAX.into())
}
