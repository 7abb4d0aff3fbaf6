//! Servers that run as children of the gateway.

#[cfg_attr(unix, path = "group_unix.rs")]
#[cfg_attr(windows, path = "group_windows.rs")]
mod group;
mod locate;
mod stderr;
#[cfg(unix)]
pub mod sweep;

use std::{
    process::Stdio,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures_util::{FutureExt, future::join};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::Semaphore,
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{group::ProcessGroup, stderr::StderrTail};
use super::Connector;
use crate::{
    config::{ChildLaunch, looks_secret, paths::expand_home, secrets_in_url},
    environment,
    redact::Secrets,
    upstream::{
        Failure,
        rpc::{Connection, Link, LinkContext, Pipe},
    },
    wire::Queue,
};

/// How long a child has to leave by itself: after its output ends, or its input does.
const EXIT_WAIT: Duration = Duration::from_millis(200);
/// How long it has after being asked to.
const TERMINATE_WAIT: Duration = Duration::from_secs(1);
/// How long output is read after the exit, if descendants keep adding to it.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

struct StdStreams {
    stdin: ChildStdin,
    stdout: ChildStdout,
    stderr: ChildStderr,
}

impl StdStreams {
    fn take(
        stdin: &mut Option<ChildStdin>,
        stdout: &mut Option<ChildStdout>,
        stderr: &mut Option<ChildStderr>,
    ) -> Self {
        let ((stdin, stdout), stderr) =
            stdin.take().zip(stdout.take()).zip(stderr.take()).expect("all are piped");
        Self { stdin, stdout, stderr }
    }
}

#[derive(Clone)]
pub(super) struct ChildConnector {
    pub launch: ChildLaunch<String>,
    pub stderr: Arc<StderrTail>,
}

#[async_trait]
impl Connector for ChildConnector {
    /// Finding and starting a program takes milliseconds, so it runs on another thread. If the
    /// caller stops waiting, the connection is dropped on that thread, which ends the child.
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure> {
        // A start that waits here takes no thread.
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

    fn stderr(&self, context: &LinkContext) -> Vec<String> {
        self.stderr.lines(&context.secrets)
    }
}

impl ChildConnector {
    fn start(self, context: &Arc<LinkContext>) -> anyhow::Result<Connection> {
        let (group, streams) = ProcessGroup::spawn(command(&self.launch, &context.secrets.all)?)
            .with_context(|| format!("cannot run `{}`", self.launch.command))?;
        self.stderr.clear();
        let pipe = Pipe::new(Queue::with_share(&context.share));
        let (link, ended) = (Link::new(context, pipe.clone()), CancellationToken::new());
        let connection = Connection::with_process(group.pid(), ended.clone(), link.clone());
        let (running, ended) = (run(link, pipe, group, streams, self.stderr), ended.drop_guard());
        context.tasks.spawn(running.map(|()| drop(ended)));
        Ok(connection)
    }
}

fn command(launch: &ChildLaunch<String>, secrets: &Secrets) -> anyhow::Result<Command> {
    let cwd = launch.base.join(expand_home(launch.cwd.as_deref().unwrap_or(".")));
    ensure!(cwd.is_dir(), "its `cwd`, {}, is not a folder", cwd.display());
    // What it inherits is not in the config, and may turn up in its stderr all the same.
    let inherited = environment::inherited(&launch.inherit_env);
    for (name, value) in inherited.iter().filter_map(|(name, value)| Some((name, value.to_str()?)))
    {
        secrets.add_configured(
            secrets_in_url(value).into_iter().chain(looks_secret(name).then(|| value.to_owned())),
        );
    }
    let mut environment = environment::for_child(launch);
    let search_path = locate::search_path(environment.get(&environment::key("PATH")));
    let program =
        locate::program(&expand_home(&launch.command), &search_path, &[&launch.base, &cwd])?;
    // A launcher needs to find its own helpers, as `npx` does `node`.
    environment.insert(environment::key("PATH"), search_path);

    let mut command = Command::new(program.path);
    command.args(program.leading_args).args(launch.args.iter().map(|arg| expand_home(arg)));
    command.env_clear().envs(environment).current_dir(cwd);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Serves the child's pipes for as long as it lives, and then leaves nothing of it behind.
async fn run(
    link: Arc<Link>,
    pipe: Arc<Pipe>,
    mut group: ProcessGroup,
    streams: StdStreams,
    stderr_tail: Arc<StderrTail>,
) {
    let StdStreams { stdin, stdout, stderr } = streams;
    let (output_ended, errors_ended) = (CancellationToken::new(), CancellationToken::new());
    let (read_link, read_pipe) = (link.clone(), pipe.clone());
    let ended = output_ended.clone().drop_guard();
    let output = async move { read_pipe.run(&read_link, stdout, stdin).await };
    let output = output.map(|()| drop(ended));
    let ended = errors_ended.clone().drop_guard();
    let (drained, tail) = (link.clone(), stderr_tail.clone());
    let errors = async move { drained.throttled(tail.drain(stderr, &drained.context)).await };
    let errors = errors.map(|()| drop(ended));
    let _readers = [tokio::spawn(output), tokio::spawn(errors)].map(AbortOnDropHandle::new);
    let pipes_end = || join(output_ended.cancelled(), errors_ended.cancelled());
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
            () = output_ended.cancelled() => timeout(TERMINATE_WAIT, group.wait()).await.ok().and_then(Result::ok),
        };
        link.throttle.lift();
        let _ = timeout(LAST_OUTPUT_TIMEOUT, read_last_output).await;
        let what = status
            .map_or("it closed its output".into(), |status| format!("it ended with {status}"));
        link.close(link.context.failure(what, &stderr_tail.lines(&link.context.secrets)));
    };
    link.closed.run_until_cancelled(ending).await;

    // The exit does not tell all: a launcher may leave before its server.
    let _ = timeout(EXIT_WAIT, join(pipes_end(), group.wait())).await;
    group.ask_to_stop().await;
    let _ = timeout(TERMINATE_WAIT, join(pipes_end(), group.wait_for_all())).await;
    group.kill().await;
}
