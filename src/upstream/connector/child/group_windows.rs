//! A child and its descendants, as a job object. Windows ends the job when the gateway's handle
//! to it closes, however the gateway ends.

use std::{io, process::ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::Command;

use super::StdStreams;

/// Under a desktop app, each child would otherwise flash a console window.
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub struct ProcessGroup(Box<dyn ChildWrapper>);

impl ProcessGroup {
    pub(super) fn spawn(command: Command) -> io::Result<(Self, StdStreams)> {
        let mut command = CommandWrap::from(command);
        let mut child = command
            .wrap(CreationFlags(CREATE_NO_WINDOW))
            .wrap(KillOnDrop)
            .wrap(JobObject)
            .spawn()?;
        let (mut stdin, mut stdout) = (child.stdin().take(), child.stdout().take());
        let pipes = StdStreams::take(&mut stdin, &mut stdout, child.stderr());
        Ok((Self(child), pipes))
    }

    pub fn pid(&self) -> Option<u32> {
        self.0.id()
    }

    /// Waits for the child alone, not for the whole job.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.inner_mut().wait().await
    }

    /// Descendants cannot be asked to stop, so only the child is waited for.
    pub async fn wait_for_all(&mut self) {
        let _ = self.wait().await;
    }

    /// Windows has no polite signal for a process without a console: its closed input must do.
    pub async fn ask_to_stop(&self) {}

    pub async fn kill(mut self) {
        let _ = self.0.start_kill();
        let _ = self.wait().await;
    }
}
