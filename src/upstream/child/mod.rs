//! Servers that run as children of the gateway.

pub mod environment;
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

use futures_util::{FutureExt, future::join};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::Semaphore,
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::group::ProcessGroup;
pub(super) use self::stderr::Tail;
use super::{
    Failure, Instance,
    connection::Line,
    link::{Link, Transport},
};
use crate::{
    config::{ChildLaunch, looks_secret, paths::expand_home, secrets_in_url},
    redact::Secrets,
    wire::Queue,
};

/// How long a child has to leave by itself: after its output ends, or its input does.
const MOMENT: Duration = Duration::from_millis(200);
/// How long it has after being asked to.
const GRACE: Duration = Duration::from_secs(1);
/// How long output is read after the exit, if descendants keep adding to it.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

struct Pipes {
    stdin: ChildStdin,
    stdout: ChildStdout,
    stderr: ChildStderr,
}

impl Pipes {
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

/// Finding and starting a program takes milliseconds, so that has a thread of its own. If the
/// caller stops waiting, the line is dropped there, which ends the child.
pub(super) async fn spawn(
    instance: &Arc<Instance>,
    launch: &ChildLaunch<String>,
) -> Result<Line, Failure> {
    // Starts that wait here take no thread.
    static TURNS: Semaphore = Semaphore::const_new(2);
    let _turn = TURNS.acquire().await;
    let (instance, launch) = (instance.clone(), launch.clone());
    let starting = instance.shared.tasks.token();
    let started = spawn_blocking(move || {
        let _starting = starting;
        start(&instance, &launch)
    });
    started.await.unwrap_or(Err(Failure::Stopped))
}

fn start(instance: &Arc<Instance>, launch: &ChildLaunch<String>) -> Result<Line, Failure> {
    let (group, pipes) = command(launch, &instance.secrets.all)
        .and_then(|command| {
            ProcessGroup::spawn(command)
                .map_err(|error| format!("cannot run `{}`: {error}", launch.command))
        })
        .map_err(Failure::Unreachable)?;
    instance.stderr.reset(&instance.secrets);
    let outbox = Arc::new(Queue::counted_in(&instance.share));
    let link = Link::new(instance, Transport::Pipe(outbox.clone()));
    let line = Line { link: link.clone(), pid: group.pid(), gone: CancellationToken::new() };
    let gone = line.gone.clone().drop_guard();
    instance
        .shared
        .tasks
        .spawn(attend(link, outbox, group, pipes, instance.stderr.clone()).map(|()| drop(gone)));
    Ok(line)
}

fn command(launch: &ChildLaunch<String>, secrets: &Secrets) -> Result<Command, String> {
    let cwd = launch.base.join(expand_home(launch.cwd.as_deref().unwrap_or(".")));
    if !cwd.is_dir() {
        return Err(format!("its `cwd`, {}, is not a folder", cwd.display()));
    }
    // What it inherits is not in the config, and may turn up in its stderr all the same.
    let inherited = environment::inherited(&launch.inherit_env);
    for (name, value) in inherited.iter().filter_map(|(name, value)| Some((name, value.to_str()?)))
    {
        secrets.learn(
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
async fn attend(
    link: Arc<Link>,
    outbox: Arc<Queue>,
    mut group: ProcessGroup,
    pipes: Pipes,
    stderr_tail: Arc<Tail>,
) {
    let Pipes { stdin, stdout, stderr } = pipes;
    let (output_ended, errors_ended) = (CancellationToken::new(), CancellationToken::new());
    let (pumped, ended) = (link.clone(), output_ended.clone().drop_guard());
    let output = async move { pumped.pump(outbox, stdout, stdin).await }.map(|()| drop(ended));
    let ended = errors_ended.clone().drop_guard();
    let (drained, tail) = (link.clone(), stderr_tail.clone());
    let errors = async move { drained.throttled(tail.drain(stderr, &drained)).await };
    let errors = errors.map(|()| drop(ended));
    let _readers = [tokio::spawn(output), tokio::spawn(errors)].map(AbortOnDropHandle::new);
    let pipes_end = || join(output_ended.cancelled(), errors_ended.cancelled());
    // A descendant may hold the pipes open, so this also ends once there is nothing more to read.
    let read_last_output = async {
        loop {
            let heard = link.heard.load(Relaxed);
            if timeout(MOMENT, pipes_end()).await.is_ok()
                || link.heard.load(Relaxed) == heard && !link.is_handling_line.load(Relaxed)
            {
                return;
            }
        }
    };

    let ending = async {
        let status = tokio::select! {
            status = group.wait() => status.ok(),
            () = output_ended.cancelled() => timeout(GRACE, group.wait()).await.ok().and_then(Result::ok),
        };
        link.throttle.lift();
        let _ = timeout(LAST_OUTPUT_TIMEOUT, read_last_output).await;
        let what = status
            .map_or("it closed its output".into(), |status| format!("it ended with {status}"));
        link.close(Failure::Broken(format!(
            "{what}{}",
            stderr_tail.summary(&link.backend, &link.log)
        )));
    };
    link.closed.run_until_cancelled(ending).await;

    // The exit does not tell all: a launcher may leave before its server.
    let _ = timeout(MOMENT, join(pipes_end(), group.wait())).await;
    group.ask_to_stop().await;
    let _ = timeout(GRACE, join(pipes_end(), group.wait_for_all())).await;
    group.kill().await;
}
