//! Ends the descendants of a child that have left its process group, as daemons do.
//!
//! The descendants are found by a tag that they inherit. A running gateway ends them itself. In
//! case the gateway dies, one small shell, the sweeper, waits on a pipe from the gateway. When the
//! pipe closes, the sweeper runs this program, which calls [`run_if_requested`].

#[cfg_attr(target_os = "linux", path = "tag_linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "tag_other.rs")]
mod tag;

use std::{
    collections::HashSet,
    env, io,
    process::Stdio,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, getpgid, getpid};
use tokio::{
    process::{Child, Command},
    runtime, sync,
    task::spawn_blocking,
    time::sleep,
};

use super::TERMINATE_WAIT;

/// The argument that makes the program sweep, and do nothing else.
const ARGUMENT: &str = "--sweep-children-of";
const WAIT_AND_SWEEP: &str = r#"trap '' HUP INT TERM; read -r _; exec "$@""#;
/// The limit on rounds of killing. Each round kills the processes started during the previous one.
const MAX_KILL_ROUNDS: usize = 16;
/// How often descendants that were asked to stop are looked for.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// A random id that distinguishes this gateway's children from those of other gateways. It makes
/// each tag larger than any real resource limit.
static GATEWAY_ID: LazyLock<u32> = LazyLock::new(|| fastrand::u32(1 << 20..1 << 31));

/// The sweeper process. The lock is held while any process starts, so that no process gets another
/// one's tag.
static SWEEPER: Mutex<Option<Child>> = Mutex::new(None);

/// The start time of a scan, and the tagged processes that it found.
type Scan = (Instant, Vec<(Pid, u64)>);
static LAST_SCAN: sync::Mutex<Option<Scan>> = sync::Mutex::const_new(None);

/// Returns a child's tag. The upper half is the gateway's id, and the lower half is the process
/// group that the child started in.
fn tag_for(group: Pid) -> u64 {
    u64::from(*GATEWAY_ID) << 32 | u64::from(group.as_raw_pid().cast_unsigned())
}

/// Returns the command for a shell with its own process group and a pipe as its stdin. Its
/// environment is empty, so it holds no secret.
pub(crate) fn shell(script: &str, name: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, name]).env_clear().current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

/// Returns a guard that keeps children from starting. Hold it while starting any other program,
/// which could otherwise get a child's tag and be killed with that child.
pub(crate) fn pause_starts() -> impl Sized {
    SWEEPER.lock()
}

/// Starts `leader`, and then `command` in its group and with its tag. This blocks.
///
/// The shells get no tag. If this gateway is another one's child, they must outlive it.
pub(crate) fn spawn(
    leader: &mut Command,
    command: &mut Command,
) -> io::Result<(Child, Pid, Child)> {
    let mut sweeper = SWEEPER.lock();
    // Without `/proc` there is no program to run, and no process to find either.
    if !sweeper.as_mut().is_some_and(|it| matches!(it.try_wait(), Ok(None)))
        && let Ok((program, stdout)) = tag::own_program()
    {
        let mut shell = shell(WAIT_AND_SWEEP, "mcpbay-sweeper");
        shell.arg(program).args([ARGUMENT, &GATEWAY_ID.to_string()]).stdout(stdout);
        *sweeper = Some(tag::spawn(&mut shell, None)?);
    }
    let leader = tag::spawn(leader, None)?;
    let group = leader.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("not reaped yet");
    let child = tag::spawn(command.process_group(group.as_raw_pid()), Some(tag_for(group)))?;
    Ok((leader, group, child))
}

/// Sends SIGTERM to the processes that started in `group` and have left it.
pub(crate) async fn terminate(group: Pid) {
    terminate_where(|tag| tag == tag_for(group)).await;
}

/// Waits until all processes that started in `group` have ended.
pub(crate) async fn wait(group: Pid) {
    while !scan(|tag| tag == tag_for(group)).await.is_empty() {
        sleep(SCAN_INTERVAL).await;
    }
}

/// Kills all processes that started in `group`.
pub(crate) async fn kill(group: Pid) {
    kill_where(|tag| tag == tag_for(group)).await;
}

/// If the sweeper has started this process, kills the processes that the dead gateway left behind
/// and returns true.
pub(crate) fn run_if_requested() -> bool {
    let mut arguments = env::args_os().skip(1);
    let is_asked = arguments.next().is_some_and(|first| first == ARGUMENT);
    let gateway = arguments.next().and_then(|it| it.to_str()?.parse::<u64>().ok());
    let Some(gateway) = gateway.filter(|_| is_asked) else { return false };
    let is_orphan = |tag| tag >> 32 == gateway;
    let runtime = runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("it opens nothing").block_on(async {
        if terminate_where(is_orphan).await {
            sleep(TERMINATE_WAIT).await;
            kill_where(is_orphan).await;
        }
    });
    true
}

/// Sends SIGTERM to the matching processes that have left their group. Returns whether any process
/// matches.
async fn terminate_where(is_wanted: impl Fn(u64) -> bool) -> bool {
    let found = scan(is_wanted).await;
    for &(pid, tag) in &found {
        // A process in the group has had the signal already, and many programs treat a second
        // SIGTERM like SIGKILL.
        if getpgid(Some(pid)).is_ok_and(|group| group.as_raw_pid() != tag as i32) {
            tag::signal(pid, tag, Signal::TERM);
        }
    }
    !found.is_empty()
}

async fn kill_where(is_wanted: impl Fn(u64) -> bool) {
    let mut killed = HashSet::new();
    for _ in 0..MAX_KILL_ROUNDS {
        let mut found = scan(&is_wanted).await;
        found.retain(|&(pid, _)| killed.insert(pid));
        if found.is_empty() {
            return;
        }
        found.into_iter().for_each(|(pid, tag)| tag::signal(pid, tag, Signal::KILL));
    }
}

/// Returns the processes whose tag matches, from a scan that begins after this call. Children that
/// stop at the same time share one scan.
async fn scan(is_wanted: impl Fn(u64) -> bool) -> Vec<(Pid, u64)> {
    let requested_at = Instant::now();
    let mut last = LAST_SCAN.lock().await;
    if last.as_ref().is_none_or(|(began, _)| *began <= requested_at) {
        *last = Some((Instant::now(), spawn_blocking(tag::scan).await.unwrap_or_default()));
    }
    let tagged = last.iter().flat_map(|(_, tagged)| tagged);
    // The gateway itself has a child's tag while it starts that child.
    let own = getpid();
    tagged.copied().filter(|&(pid, tag)| pid != own && is_wanted(tag)).collect()
}

/// Whether this process descends from another gateway's child, and will be ended with that child.
pub(crate) fn is_tagged() -> bool {
    tag::is_own_process_tagged()
}
