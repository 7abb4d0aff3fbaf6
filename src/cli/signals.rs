//! What the OS asks of the process, and allows it.

use std::io;

/// Resolves on a request to stop. It is heard from now on, before the future is first polled.
#[cfg(unix)]
pub fn stop() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
pub fn stop() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_c, ctrl_close};
    let (mut interrupt, mut close) = (ctrl_c()?, ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = close.recv() => {}
        }
    })
}

/// Makes a write past `ulimit -f` fail as one to a full disk does, and not end the process.
pub fn survive_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    {
        let too_large = rustix::process::Signal::XFSZ.as_raw();
        // The handler stays when its stream is dropped.
        drop(tokio::signal::unix::signal(too_large.into())?);
    }
    Ok(())
}

/// Keeps other processes of this account, such as the servers, from reading the environment,
/// memory and descriptors of this one, which hold the key and every token.
pub fn hide_process() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// A child takes six descriptors, and the usual allowance is 1,024, or 256 on macOS.
pub fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // macOS refuses more, and children inherit it, some of which close every number up to it.
        const ENOUGH: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let current = current.map(|now| now.max(maximum.unwrap_or(ENOUGH).min(ENOUGH)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// Calls `reload` on each SIGHUP, for as long as the future runs.
#[cfg(unix)]
pub fn on_hangup(reload: impl AsyncFn()) -> io::Result<impl Future<Output = ()>> {
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    Ok(async move {
        while hangup.recv().await.is_some() {
            reload().await;
        }
    })
}

#[cfg(windows)]
pub fn on_hangup(_: impl AsyncFn()) -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
