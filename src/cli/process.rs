//! Signals, resource limits and other settings of this process.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{ctrl_c, ctrl_close};

/// Returns a future that resolves on a signal to stop. The handlers are installed by this call, so
/// a signal that arrives before the first poll is not lost.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (ctrl_c()?, ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Makes a write past `ulimit -f` fail like a write to a full disk, instead of ending the process.
pub(crate) fn ignore_file_size_signal() -> io::Result<()> {
    // The handler stays installed when its stream is dropped.
    #[cfg(unix)]
    drop(signal(rustix::process::Signal::XFSZ.as_raw().into())?);
    Ok(())
}

/// Keeps other processes of this account, such as the servers, from reading the environment,
/// memory and descriptors of this one, which hold the key and every token.
pub(crate) fn disable_dumping() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// Raises the limit on open files. Each child takes six descriptors, and the usual limit is 1,024,
/// or 256 on macOS.
pub(crate) fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // macOS refuses a higher limit. Also, children inherit the limit, and some of them close
        // every descriptor number up to it.
        const MAX_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let current = current.map(|now| now.max(maximum.unwrap_or(MAX_FILES).min(MAX_FILES)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// Calls `reload` on each SIGHUP, for as long as the future runs.
#[cfg(unix)]
pub(crate) fn on_hangup(reload: impl AsyncFn()) -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        while hangup.recv().await.is_some() {
            reload().await;
        }
    })
}

#[cfg(windows)]
pub(crate) fn on_hangup(_: impl AsyncFn()) -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
