//! A child and its descendants, as a process group.
//!
//! A small shell, the guard, leads the group and waits on a pipe that only the gateway holds. When
//! the gateway ends in any way, including SIGKILL, the pipe closes and the guard kills the group.
//! The guard starts first, so a child is never unguarded. It is reaped last, so the group's id
//! cannot be reused too early. [`sweep`] ends the processes that leave the group.

use std::{io, process::ExitStatus};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::{StdStreams, sweep};

const GUARD: &str =
    "trap '' HUP INT TERM; read -r _; kill -TERM 0; command -p sleep 1; kill -KILL 0";

pub(crate) struct ProcessGroup {
    child: Child,
    guard: Child,
    group: Pid,
}

impl ProcessGroup {
    /// Starts the guard, and then the child in the guard's group. This blocks.
    pub(super) fn spawn(mut command: Command) -> io::Result<(Self, StdStreams)> {
        let (guard, group, mut child) =
            sweep::spawn(&mut sweep::shell(GUARD, "mcpbay-guard"), &mut command)?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        Ok((Self { child, guard, group }, pipes))
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Waits until the child and all its descendants have ended.
    pub(crate) async fn wait_for_all(&mut self) {
        let _ = self.wait().await;
        sweep::wait(self.group).await;
    }

    pub(crate) async fn terminate(&self) {
        let _ = kill_process_group(self.group, Signal::TERM);
        sweep::terminate(self.group).await;
    }

    pub(crate) async fn kill(mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
        // The child itself may have left the group.
        let _ = self.child.kill().await;
        sweep::kill(self.group).await;
        let _ = self.guard.wait().await;
    }
}
