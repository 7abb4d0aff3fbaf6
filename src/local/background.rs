//! Finds the background gateway of a config, and starts it if need be.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use wildmatch::WildMatch;

use super::{
    Connection, Record, Request, records,
    request::Refusal,
    socket::{self, Unresponsive},
};
use crate::{
    clock::timeout,
    config::{Location, paths},
    environment,
    quota::blocking,
};

/// The variables that the gateway itself acts on, in any case. Hosts that differ in one of them get
/// different gateways.
const GATEWAY_VARIABLES: &str =
    "MCPBAY_KEY MCPBAY_LOG* RUST_LOG OTEL_* HOME USERPROFILE *_PROXY SSL_CERT_*";
/// How long a host waits for the gateway to start, whichever host starts it.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// The background gateway that suits this process, whether or not it is running.
pub(crate) struct Background {
    pub location: Location,
    record: PathBuf,
}

impl Background {
    pub(crate) fn of(location: &Location) -> Result<Self> {
        check_can_outlive_host()?;
        ensure!(location.path.is_file() || !location.path.exists(), "its config is not a file");
        let patterns = GATEWAY_VARIABLES.split(' ').map(WildMatch::new_case_insensitive);
        let (patterns, mut variables) = (Vec::from_iter(patterns), environment::current());
        variables.retain(|name, _| patterns.iter().any(|pattern| pattern.matches(name)));
        // A host in a container or a sandbox must not have its servers run outside of it.
        let namespaces = ["mnt", "net", "pid", "user"];
        let namespaces = namespaces.map(|it| fs::read_link(format!("/proc/self/ns/{it}")).ok());
        let inherited = (variables, namespaces, umask());
        let identity = format!("{:?}", (socket::build()?, &location.path, inherited));
        let name = blake3::hash(identity.as_bytes()).to_hex();
        let record = records::path(&paths::state_dir()?, &name[..16])?;
        Ok(Self { location: location.clone(), record })
    }

    /// Connects to the gateway if it is running.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        Record::read(&self.record)?.connect().await
    }

    /// Connects to the gateway. Of the processes that find it missing, one starts it.
    pub(crate) async fn connect_or_start(&self) -> Result<Connection> {
        let is_missing =
            |found: &Result<_>| found.as_ref().is_err_and(|it| !it.is::<Unresponsive>());
        let mut found = self.connect().await;
        if is_missing(&found) {
            let starting = async {
                // Those who wait keep the file open, and those who come later find the gateway.
                let path = TempPath::try_from_path(self.record.with_extension("lock"))?;
                let lock = File::create(&path)?;
                let _lock = blocking(move || lock.lock().map(|()| lock)).await?;
                let found = self.connect().await;
                if !is_missing(&found) {
                    return found;
                }
                self.start().await?;
                self.connect().await
            };
            found =
                timeout(START_TIMEOUT, starting).await.ok().context("it did not start in time")?;
        }
        found
    }

    /// Has the gateway read the config now.
    pub(crate) async fn reload(&self) -> Result<()> {
        self.connect().await?.request(&Request::Reload).await
    }

    /// Starts the gateway, and waits until it listens.
    async fn start(&self) -> Result<()> {
        let mut command = Command::new(socket::own_program()?);
        command.args(["serve", "--launch", "--background"]).arg(&self.record);
        if !self.location.is_default {
            command.arg("--config").arg(&self.location.path);
        }
        command.env("MCPBAY_STATE_DIR", paths::state_dir()?).env("NO_COLOR", "1");
        // The gateway outlives this host, so it must not keep the host's folder or pipes open.
        command.current_dir(self.record.parent().unwrap_or(Path::new("/")));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        detach_from_host(&mut command)?;
        let mut launcher = command.spawn()?;
        blocking(move || {
            use std::io::{BufRead, BufReader};
            let (output, mut error) = (launcher.stdout.take().context("piped")?, String::new());
            let length = BufReader::new(output).read_line(&mut error)?;
            launcher.wait()?;
            ensure!(length > 0, "it ended as it started");
            ensure!(error.trim().is_empty(), Refusal(error.trim().into()));
            Ok(())
        })
        .await
    }
}

/// Starts the gateway with this process's other arguments, and returns at once. The gateway is then
/// no descendant of the host, which may end its whole process tree.
pub(crate) fn launch() -> Result<()> {
    let arguments = env::args_os().skip(1).filter(|argument| argument != "--launch");
    let mut command = Command::new(socket::own_program()?);
    command.args(arguments);
    #[cfg(unix)]
    {
        rustix::process::setsid()?;
        // Whoever reads a pipe that the host has left open to us would wait for the gateway's end.
        close_fds::set_fds_cloexec(3, &[]);
    }
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, DETACHED_PROCESS);
    Ok(command.spawn().map(drop)?)
}

#[cfg(unix)]
fn check_can_outlive_host() -> Result<()> {
    ensure!(std::process::id() != 1, "it would end with this container");
    ensure!(!crate::upstream::sweep::is_tagged(), "another gateway would end it with this host");
    Ok(())
}

/// The permissions that files which servers create are denied. It can be read only by setting it.
#[cfg(unix)]
fn umask() -> rustix::fs::Mode {
    let mask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    rustix::process::umask(mask);
    mask
}

#[cfg(unix)]
fn detach_from_host(_: &mut Command) -> Result<()> {
    Ok(())
}

#[cfg(windows)]
fn umask() -> u32 {
    0
}

#[cfg(windows)]
const DETACHED_PROCESS: u32 = 0x8;

#[cfg(windows)]
fn check_can_outlive_host() -> Result<()> {
    Ok(())
}

/// Leaves the host's job. If the job forbids that, the start fails.
#[cfg(windows)]
#[allow(unsafe_code, reason = "std cannot keep a child from inheriting our standard handles")]
fn detach_from_host(command: &mut Command) -> Result<()> {
    use std::{
        io,
        os::windows::{io::AsRawHandle, process::CommandExt},
    };

    use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};

    const CREATE_BREAKAWAY_FROM_JOB: u32 = 0x0100_0000;
    command.creation_flags(DETACHED_PROCESS | CREATE_BREAKAWAY_FROM_JOB);
    for handle in
        [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()]
    {
        // SAFETY: this changes a flag of a handle, and fails harmlessly if the handle is invalid.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    Ok(())
}
