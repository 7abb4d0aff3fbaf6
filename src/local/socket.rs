//! Listening and connecting: a Unix socket, or a named pipe on Windows.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Kind, Request, records::RecordFile, request::Refusal};
use crate::{clock::timeout, identity::SessionId};

#[cfg_attr(unix, path = "socket_unix.rs")]
#[cfg_attr(windows, path = "socket_windows.rs")]
mod os;

/// How long a gateway may take to accept a connection. A suspended one never does.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest request, which holds a process's variables.
const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// Says where a gateway listens. Other versions read it too, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: String,
    /// Tells apart two builds of one version. A process talks only to a gateway of its own build.
    pub build: String,
    pub kind: Kind,
    pub pid: u32,
    pub config: PathBuf,
    address: PathBuf,
    /// The gateway sends this first. After a crash another user may take over the address, and must
    /// not be sent anything.
    token: String,
}

/// Dropping it removes the record first, so that a gateway that starts later keeps its own.
pub(crate) struct Listener {
    _record: RecordFile,
    socket: os::Listener,
    token: String,
}

pub(crate) struct Connection(pub BufReader<os::Stream>);

/// Identifies the file that this process was started from, which an upgrade replaces.
pub(crate) fn build() -> io::Result<&'static str> {
    static BUILD: OnceLock<String> = OnceLock::new();
    let file = fs::metadata(own_program()?)?;
    let (version, length, time) = (env!("CARGO_PKG_VERSION"), file.len(), file.modified()?);
    Ok(BUILD.get_or_init(|| format!("{version} {length} {time:?}")))
}

/// The path of this program. If an upgrade has replaced the file, Linux still has the old one.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !path.exists() { "/proc/self/exe".into() } else { path })
}

pub(crate) fn random_token() -> String {
    format!("{:032x}", SessionId::random().0)
}

impl Record {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// Removes the socket of a gateway that is dead.
    pub(super) fn remove_socket(&self) {
        os::remove(&self.address);
    }

    /// Connects, and makes sure that the gateway is the one that wrote this record.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        ensure!(
            self.build == build()?,
            "it is another build of mcpbay (version {}), which only that build can talk to",
            self.version
        );
        let connecting = async {
            let mut connection = Connection(BufReader::new(os::connect(&self.address).await?));
            let token: String = connection.receive(256).await?;
            ensure!(token == self.token, "another program listens at the gateway's address");
            Ok(connection)
        };
        timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| Unresponsive(self.pid))?
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the gateway with process id {0} does not answer")]
pub(crate) struct Unresponsive(pub u32);

impl Listener {
    /// Listens, and writes the record to `path`.
    pub(crate) fn bind(path: &Path, kind: Kind, config: &Path) -> Result<Self> {
        let folder = path.parent().context("a record is in a folder")?;
        let (socket, address) = os::Listener::bind(folder, &random_token()[..16])?;
        let (version, pid) = (env!("CARGO_PKG_VERSION").into(), std::process::id());
        let (config, token) = (config.into(), random_token());
        let record = Record { version, build: build()?.into(), kind, pid, config, address, token };
        Ok(Self { _record: RecordFile::write(path, &record)?, socket, token: record.token })
    }

    /// Waits for a connection. The returned future reads its request.
    pub(crate) async fn accept(
        &self,
    ) -> io::Result<impl Future<Output = Result<(Connection, Request)>> + use<>> {
        let mut connection = Connection(BufReader::new(self.socket.accept().await?));
        let token = self.token.clone();
        Ok(async move {
            connection.send(&token).await?;
            let request = timeout(CONNECT_TIMEOUT, connection.receive(MAX_REQUEST_BYTES)).await;
            Ok((connection, request.ok().context("no request came")??))
        })
    }
}

impl Connection {
    /// Sends the connection's one request, and returns the answer.
    pub(crate) async fn request<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.send(request).await?;
        Ok(self.receive::<Result<T, Refusal>>(u64::MAX).await??)
    }

    pub(super) async fn answer(&mut self, answer: Result<impl Serialize>) -> Result<()> {
        self.send(&answer.map_err(|error| Refusal(format!("{error:#}")))).await
    }

    /// Waits until the other side has closed the connection.
    pub(crate) async fn closed(&mut self) {
        let _ = tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await;
    }

    pub(super) async fn send(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self, max_bytes: u64) -> Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(max_bytes).read_until(b'\n', &mut line).await?;
        ensure!(line.ends_with(b"\n"), "the connection was closed");
        Ok(serde_json::from_slice(&line)?)
    }
}
