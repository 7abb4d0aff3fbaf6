//! Has a launcher run a small script in place of the server. The script reports what it finds.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Invocation, Request, Target};
use crate::{
    quota::blocking,
    upstream::{
        Failure,
        connector::child::{group::ProcessGroup, stderr::StderrTail},
        rpc::LinkContext,
    },
};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Runs one probe, in a process group as a child would be. Dropping the future ends that group.
pub(super) async fn run(
    launcher: &Invocation,
    request: &Request,
    may_install: bool,
    context: &LinkContext,
) -> Result<Target, Failure> {
    let probe = Invocation { args: request.probe_args(may_install), ..launcher.clone() };
    let command = probe.command();
    let (mut group, streams) =
        blocking(|| ProcessGroup::spawn(command)).await.map_err(Failure::unreachable)?;
    let (Some(mut stdin), Some(stdout), Some(stderr)) = streams else {
        unreachable!("all are piped")
    };
    let (tail, mut output) = (Arc::<StderrTail>::default(), Vec::new());
    let write = async move { stdin.write_all(request.script.as_bytes()).await };
    let read = async { stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await };
    // A descendant may hold the pipes open until it is killed.
    let end = async {
        let status = group.wait().await;
        group.kill().await;
        status
    };
    let (status, ..) = tokio::join!(end, write, read, tail.clone().drain(stderr, context));
    let status = status.map_err(Failure::unreachable)?;
    if !status.success() {
        let reason = format!("its launcher ended with {status}");
        return Err(context.failure(reason, &tail.lines(&context.secrets)));
    }
    let request = request.clone();
    blocking(move || Target::parse(&output, &probe, &request)).await.map_err(Failure::unreachable)
}
