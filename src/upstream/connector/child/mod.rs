//! The connector for servers that run as child processes of the gateway.

mod command;
#[cfg_attr(unix, path = "group_unix.rs")]
#[cfg_attr(windows, path = "group_windows.rs")]
mod group;
mod launcher;
mod locate;
mod stderr;
#[cfg(unix)]
pub(crate) mod sweep;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use futures_util::{FutureExt, future::join};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(super) use self::command::ChildSettings;
use self::{group::ProcessGroup, launcher::Launcher, stderr::StderrTail};
use super::Connector;
use crate::{
    clock,
    quota::blocking,
    upstream::{
        Failure,
        rpc::{Connection, Link, LinkContext, Pipe},
    },
    wire::Queue,
};

/// How long a child has to exit by itself after its output or its input has closed.
const EXIT_WAIT: Duration = Duration::from_millis(200);
/// How long a child has to exit after it was asked to stop.
const TERMINATE_WAIT: Duration = Duration::from_secs(1);
/// How long output is read after the exit, if descendants keep adding to it.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a child that uses a launcher is checked for its first message.
const FIRST_MESSAGE_INTERVAL: Duration = Duration::from_millis(50);

/// The pipes that were taken from a child that has just started.
type StdStreams = (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>);

#[derive(Clone)]
pub(super) struct ChildConnector {
    pub settings: ChildSettings,
    pub stderr: Arc<StderrTail>,
}

#[async_trait]
impl Connector for ChildConnector {
    /// Finding and starting a program takes milliseconds, so it runs on another thread. If the
    /// caller stops waiting, the connection is dropped on that thread, which ends the child.
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure> {
        // The semaphore limits the threads in use. A start that waits for it uses none.
        static THREADS: Semaphore = Semaphore::const_new(2);
        let _permit = THREADS.acquire().await;
        let (connector, context, starting) = (self.clone(), context.clone(), context.tasks.token());
        let started = spawn_blocking(move || {
            let _starting = starting;
            connector.start(&context).map_err(Failure::unreachable)
        });
        started.await.unwrap_or(Err(Failure::Stopped))
    }

    fn is_child(&self) -> bool {
        true
    }

    async fn update(&self, context: &Arc<LinkContext>) -> Result<(), Failure> {
        let (connector, own_context) = (self.clone(), context.clone());
        let Some(launcher) = blocking(move || connector.launcher(&own_context)).await else {
            return Ok(());
        };
        let limit = context.backend.start_timeout;
        clock::timeout(limit.0, Arc::new(launcher).update(context)).await.map_err(|_| {
            Failure::unreachable(format!("it was not updated within its start_timeout ({limit})"))
        })?
    }

    fn has_user_files(&self, context: &LinkContext) -> bool {
        self.settings.has_user_files(context)
    }

    fn has_package(&self, context: &LinkContext) -> bool {
        self.launcher(context).is_some()
    }

    fn version(&self, context: &LinkContext) -> Option<String> {
        self.launcher(context)?.version()
    }

    fn stderr(&self, context: &LinkContext) -> Vec<String> {
        self.stderr.lines(&context.secrets)
    }

    fn stderr_from(&self, start: u64, context: &LinkContext) -> (u64, Vec<String>) {
        self.stderr.lines_from(start, &context.secrets)
    }
}

impl ChildConnector {
    /// This reads the disk.
    fn launcher(&self, context: &LinkContext) -> Option<Launcher> {
        Launcher::recognize(&self.settings, &self.settings.invocation(context).ok()?)
    }

    fn start(self, context: &Arc<LinkContext>) -> anyhow::Result<Connection> {
        let configured = self.settings.invocation(context)?;
        let launcher = Launcher::recognize(&self.settings, &configured);
        let direct = launcher.as_ref().and_then(Launcher::direct);
        let direct = direct.and_then(|direct| ProcessGroup::spawn(direct.command()).ok());
        let is_direct = direct.is_some();
        let (group, streams) = direct
            .map_or_else(|| ProcessGroup::spawn(configured.command()), Ok)
            .with_context(|| format!("cannot run `{}`", self.settings.launch.command))?;
        self.stderr.begin_child();
        let pipe = Pipe::new(Queue::with_share(&context.share));
        let (link, ended) = (Link::new(context, pipe.clone()), CancellationToken::new());
        let connection = Connection::with_process(group.pid(), ended.clone(), link.clone());
        if let Some(launcher) = launcher {
            context.tasks.spawn(learn_from_start(Arc::new(launcher), link.clone(), is_direct));
        }
        let (running, ended) = (run(link, pipe, group, streams, self.stderr), ended.drop_guard());
        context.tasks.spawn(running.map(|()| drop(ended)));
        Ok(connection)
    }
}

/// Waits for a child's first message, which shows that its package is installed and works.
async fn learn_from_start(launcher: Arc<Launcher>, link: Arc<Link>, is_direct: bool) {
    if is_direct {
        record_version(&launcher, &link).await;
    }
    let has_answered = || link.received.load(Relaxed) > 0;
    while !has_answered() && !link.closed.is_cancelled() {
        link.closed.run_until_cancelled(sleep(FIRST_MESSAGE_INTERVAL)).await;
    }
    if has_answered() && !is_direct {
        launcher.learn(&link.context).await;
        record_version(&launcher, &link).await;
    } else if !has_answered() && is_direct && matches!(link.failure(), Failure::Server { .. }) {
        // The copy may be damaged in a way that the launcher can repair.
        blocking(move || launcher.forget()).await;
    }
}

/// Records the version that the child was started with, since an update may install another.
async fn record_version(launcher: &Arc<Launcher>, link: &Link) {
    let launcher = launcher.clone();
    if let Some(version) = blocking(move || launcher.version()).await {
        let _ = link.package_version.set(version);
    }
}

/// Reads and writes the child's pipes until the link closes, and then ends the child and all its
/// descendants.
async fn run(
    link: Arc<Link>,
    pipe: Arc<Pipe>,
    mut group: ProcessGroup,
    streams: StdStreams,
    stderr_tail: Arc<StderrTail>,
) {
    let (Some(stdin), Some(stdout), Some(stderr)) = streams else { unreachable!("all are piped") };
    let (output_ended, stderr_ended) = (CancellationToken::new(), CancellationToken::new());
    let (read_link, read_pipe) = (link.clone(), pipe.clone());
    let ended = output_ended.clone().drop_guard();
    let output = async move { read_pipe.run(&read_link, stdout, stdin).await };
    let output = output.map(|()| drop(ended));
    let ended = stderr_ended.clone().drop_guard();
    let (stderr_link, tail) = (link.clone(), stderr_tail.clone());
    let errors =
        async move { stderr_link.throttled(tail.drain(stderr, &stderr_link.context)).await };
    let errors = errors.map(|()| drop(ended));
    let _readers = [tokio::spawn(output), tokio::spawn(errors)].map(AbortOnDropHandle::new);
    let pipes_end = || join(output_ended.cancelled(), stderr_ended.cancelled());
    // A descendant may hold the pipes open, so this also ends once there is nothing more to read.
    let read_last_output = async {
        loop {
            let received = link.received.load(Relaxed);
            if timeout(EXIT_WAIT, pipes_end()).await.is_ok()
                || link.received.load(Relaxed) == received && !pipe.is_handling_line.load(Relaxed)
            {
                return;
            }
        }
    };

    let ending = async {
        let status = tokio::select! {
            status = group.wait() => status.ok(),
            () = output_ended.cancelled() => {
                timeout(TERMINATE_WAIT, group.wait()).await.ok().and_then(Result::ok)
            }
        };
        link.throttle.disable();
        let _ = timeout(LAST_OUTPUT_TIMEOUT, read_last_output).await;
        let reason = status
            .map_or("it closed its output".into(), |status| format!("it ended with {status}"));
        link.close(link.context.failure(reason, &stderr_tail.lines(&link.context.secrets)));
    };
    link.closed.run_until_cancelled(ending).await;

    // Wait for the pipes as well as the exit, because a launcher may exit before its server.
    let _ = timeout(EXIT_WAIT, join(pipes_end(), group.wait())).await;
    group.terminate().await;
    let _ = timeout(TERMINATE_WAIT, join(pipes_end(), group.wait_for_all())).await;
    group.kill().await;
}
