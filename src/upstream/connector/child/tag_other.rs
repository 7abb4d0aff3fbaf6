//! Tags a child with a variable, which its descendants inherit unless they clear it.

use std::{env, io, path::PathBuf, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::process::{Child, Command};

const VARIABLE: &str = "MCPBAY_CHILD";

pub(crate) fn spawn(command: &mut Command, tag: Option<u64>) -> io::Result<Child> {
    command.envs(tag.map(|tag| (VARIABLE, tag.to_string()))).spawn()
}

/// Returns every process that has a tag.
pub(crate) fn scan() -> Vec<(Pid, u64)> {
    tagged(ProcessesToUpdate::All)
}

/// Signals the process only if it still has this tag, since its id may have been reused.
pub(crate) fn signal(pid: Pid, tag: u64, signal: Signal) {
    let only = [sysinfo::Pid::from_u32(pid.as_raw_pid().cast_unsigned())];
    if tagged(ProcessesToUpdate::Some(&only)).contains(&(pid, tag)) {
        let _ = kill_process(pid, signal);
    }
}

/// Returns the path by which the sweeper runs this program, and the sweeper's stdout.
pub(crate) fn own_program() -> io::Result<(PathBuf, Stdio)> {
    Ok((env::current_exe()?, Stdio::null()))
}

fn tagged(which: ProcessesToUpdate) -> Vec<(Pid, u64)> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    let only_variables = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(which, true, only_variables);
    let tags = system.processes().iter().filter_map(|(pid, process)| {
        let mut variables = process.environ().iter().filter_map(|it| it.to_str()?.split_once('='));
        let tag = variables.find(|(name, _)| *name == VARIABLE)?.1.parse().ok()?;
        Some((Pid::from_raw(pid.as_u32().cast_signed())?, tag))
    });
    tags.collect()
}

pub(crate) fn is_own_process_tagged() -> bool {
    env::var_os(VARIABLE).is_some()
}
