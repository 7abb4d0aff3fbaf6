//! A child and its descendants, as a job object. Windows ends the job when the gateway's handle
//! to it closes, however the gateway ends.

use std::{io, process::ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::Command;

use super::StdStreams;

/// Without this flag, each child opens a console window when a desktop app runs the gateway.
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub(crate) struct ProcessGroup(Box<dyn ChildWrapper>);

impl ProcessGroup {
    pub(super) fn spawn(command: Command) -> io::Result<(Self, StdStreams)> {
        let mut command = CommandWrap::from(command);
        command.wrap(CreationFlags(CREATE_NO_WINDOW)).wrap(KillOnDrop).wrap(JobObject);
        let mut child = command.spawn()?;
        let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
        Ok((Self(child), pipes))
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.0.id()
    }

    /// Waits for the child alone, not for the whole job.
    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.inner_mut().wait().await
    }

    /// Descendants cannot be asked to stop, so only the child is waited for.
    pub(crate) async fn wait_for_all(&mut self) {
        let _ = self.wait().await;
    }

    /// Does nothing. Windows has no signal that asks a process without a console to stop, so
    /// closing its stdin is the only request.
    pub(crate) async fn terminate(&self) {}

    pub(crate) async fn kill(mut self) {
        let _ = self.0.start_kill();
        let _ = self.wait().await;
    }
}
