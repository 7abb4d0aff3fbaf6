//! Servers that run as children of the gateway.

pub mod environment;
#[cfg_attr(unix, path = "family_unix.rs")]
#[cfg_attr(windows, path = "family_windows.rs")]
mod family;
mod locate;
mod stderr;

use std::{process::Stdio, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::family::Family;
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

pub(super) fn spawn(
    instance: &Arc<Instance>,
    launch: &ChildLaunch<String>,
) -> Result<Line, Failure> {
    let (family, pipes) = command(launch, &instance.secrets.all)
        .and_then(|command| {
            Family::spawn(command)
                .map_err(|error| format!("cannot run `{}`: {error}", launch.command))
        })
        .map_err(Failure::Unreachable)?;
    instance.stderr.clear();
    let outbox = Arc::new(Queue::default());
    let link = Link::new(instance, Transport::Pipe(outbox.clone()));
    let line = Line { link: link.clone(), pid: family.pid(), gone: CancellationToken::new() };
    let gone = line.gone.clone().drop_guard();
    instance
        .shared
        .tasks
        .spawn(attend(link, outbox, family, pipes, instance.stderr.clone()).map(|()| drop(gone)));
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
    mut family: Family,
    pipes: Pipes,
    stderr_tail: Arc<Tail>,
) {
    let Pipes { stdin, stdout, stderr } = pipes;
    let (output_ended, errors_ended) = (CancellationToken::new(), CancellationToken::new());
    let (pumped, ended) = (link.clone(), output_ended.clone().drop_guard());
    let output = async move { pumped.pump(outbox, stdout, stdin).await }.map(|()| drop(ended));
    let ended = errors_ended.clone().drop_guard();
    let (drained, tail) = (link.clone(), stderr_tail.clone());
    let errors = async move { drained.throttle.run(tail.drain(stderr, &drained)).await };
    let errors = errors.map(|()| drop(ended));
    let _readers = [tokio::spawn(output), tokio::spawn(errors)].map(AbortOnDropHandle::new);
    let pipes_end_within = async |wait| {
        timeout(wait, join(output_ended.cancelled(), errors_ended.cancelled())).await.is_ok()
    };

    let ending = async {
        let status = tokio::select! {
            status = family.wait() => status.ok(),
            () = output_ended.cancelled() => timeout(GRACE, family.wait()).await.ok().and_then(Result::ok),
        };
        // Its last words may still be in the pipes.
        pipes_end_within(MOMENT).await;
        let what = status
            .map_or("it closed its output".into(), |status| format!("it ended with {status}"));
        link.close(Failure::Broken(format!(
            "{what}{}",
            stderr_tail.summary(&link.backend, &link.log)
        )));
    };
    link.closed.run_until_cancelled(ending).await;

    // The pipes tell more than the exit does: a launcher may leave before its server.
    if !pipes_end_within(MOMENT).await {
        family.ask_to_stop();
        pipes_end_within(GRACE).await;
    }
    family.kill().await;
}
