//! A child and its descendants, as a process group.
//!
//! A small shell leads the group and waits on a pipe that only the gateway holds. However the
//! gateway ends, SIGKILL included, the pipe closes and the shell ends the group. It starts first,
//! so a child is never unguarded, and it is reaped last, so the group's id is never someone else's.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::Pipes;

const GUARD: &str =
    "trap '' HUP INT TERM; read -r _; kill -TERM 0; command -p sleep 1; kill -KILL 0";

pub struct Family {
    child: Child,
    guard: Child,
    group: Pid,
}

impl Family {
    pub(super) fn spawn(mut command: Command) -> io::Result<(Self, Pipes)> {
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD, "mcpbay-guard"]).env_clear().current_dir("/").process_group(0);
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group =
            guard.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("not reaped yet");

        let mut child = command.process_group(group.as_raw_pid()).spawn()?;
        let pipes = Pipes::take(&mut child.stdin, &mut child.stdout, &mut child.stderr);
        Ok((Self { child, guard, group }, pipes))
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub fn ask_to_stop(&self) {
        let _ = kill_process_group(self.group, Signal::TERM);
    }

    pub async fn kill(mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
        // The child itself may have left the group.
        let _ = self.child.kill().await;
        let _ = self.guard.wait().await;
    }
}
