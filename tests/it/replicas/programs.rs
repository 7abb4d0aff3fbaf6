//! PostgreSQL and nginx, each in a scratch folder and on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Stdio,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{eventually, signal};

pub const PASSWORD: &str = "the-stores-password";

/// Below those that the system hands out, so that it stays free while its program restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_717);
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed)).find(is_free).unwrap()
}

/// PostgreSQL refuses to run as root, and nginx would change to another user.
fn unprivileged(program: &str, dir: &TempDir) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-user=1", "--map-group=1", program]).current_dir(dir.path());
    command.stdin(Stdio::null());
    command
}

/// A scratch folder with `cert.pem` and `key.pem` for localhost.
fn with_certificate() -> TempDir {
    let dir = TempDir::new().unwrap();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(dir.path().join("cert.pem"), made.cert.pem()).unwrap();
    fs::write(dir.path().join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    fs::set_permissions(dir.path().join("key.pem"), fs::Permissions::from_mode(0o600)).unwrap();
    dir
}

pub struct Postgres {
    pub port: u16,
    process: Option<Child>,
    dir: TempDir,
}

impl Postgres {
    pub async fn create() -> Self {
        let dir = with_certificate();
        fs::write(dir.path().join("password"), PASSWORD).unwrap();
        let mut initdb = unprivileged("initdb", &dir);
        initdb.args([
            "--no-sync",
            "--username=mcpbay",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ]);
        // A locale in which text sorts and matches otherwise than in SQLite.
        initdb.args(["--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en", "data"]);
        let output = initdb.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut postgres = Self { port: free_port(), process: None, dir };
        postgres.start().await;
        postgres
    }

    pub async fn start(&mut self) {
        let mut command = unprivileged("postgres", &self.dir);
        command.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-F",
            "-p",
            &self.port.to_string(),
        ]);
        command.args(["--ssl=on", "--ssl-cert-file=../cert.pem", "--ssl-key-file=../key.pem"]);
        self.process = Some(command.stderr(Stdio::null()).spawn().unwrap());
        eventually("PostgreSQL answered", async || self.ask("SELECT 1").await).await;
    }

    /// As a crash would, in the middle of whatever it is doing.
    pub async fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        signal(process.id().unwrap(), Signal::QUIT);
        process.wait().await.unwrap();
    }

    pub fn url(&self) -> String {
        format!("postgres://mcpbay:{PASSWORD}@localhost:{}/postgres", self.port)
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("cert.pem")
    }

    pub async fn ask(&self, statement: &str) -> Option<String> {
        let mut psql = Command::new("psql");
        let output =
            psql.args([&self.url(), "-XAtc", statement]).kill_on_drop(true).output().await.unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.process.iter().flat_map(Child::id).for_each(|pid| signal(pid, Signal::QUIT));
    }
}

pub struct Nginx {
    pub origin: String,
    _process: Child,
    dir: TempDir,
}

impl Nginx {
    /// With the example's config, in which only addresses and paths are changed.
    pub async fn start(replicas: [u16; 3]) -> Self {
        let (dir, port) = (with_certificate(), free_port());
        let mut example = include_str!("../../../examples/replicas/nginx.conf")
            .replace("listen 443 ssl", &format!("listen 127.0.0.1:{port}"))
            .replace("/etc/nginx/tls/", "");
        for (host, port) in (11..).zip(replicas) {
            example =
                example.replace(&format!("10.77.17.{host}:7717"), &format!("127.0.0.1:{port}"));
        }
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ {folders} log_format routes '$http_authorization $status $upstream_addr';
                     access_log routes routes; {example} }}"
        );
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let mut command = unprivileged("nginx", &dir);
        command.arg("-p").arg(dir.path()).args(["-c", "nginx.conf", "-e", "errors"]);
        let process = command.kill_on_drop(true).spawn().unwrap();
        eventually("nginx listened", async || TcpStream::connect(("127.0.0.1", port)).ok()).await;
        Self { origin: format!("http://127.0.0.1:{port}"), _process: process, dir }
    }

    /// For each request that was served so far, its token and the port of the replica that did.
    pub fn routes(&self) -> Vec<(String, u16)> {
        let log = fs::read_to_string(self.dir.path().join("routes")).unwrap();
        let route = |line: &str| {
            let (token, addresses) = line.strip_prefix("Bearer ")?.split_once(" 200 ")?;
            Some((token.to_owned(), addresses.rsplit(':').next()?.parse().ok()?))
        };
        log.lines().filter_map(route).collect()
    }
}
