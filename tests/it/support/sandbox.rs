//! A scratch folder with a config, a home and a state folder, and the programs run in it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::{Client, HANG_TIMEOUT, Options, eventually};

pub struct Sandbox {
    dir: TempDir,
    env: Vec<(String, String)>,
}

pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A process that serves HTTP, until this is dropped.
pub struct Endpoint {
    /// Such as `http://127.0.0.1:1234`.
    pub origin: String,
    pub process: Child,
}

/// Returns the path of an example program, which `cargo test` builds along with the tests.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_mcpbay"))
        .with_file_name("examples")
        .join(name)
        .with_extension(env::consts::EXE_EXTENSION);
    assert!(path.exists(), "build it first: cargo build --examples");
    path
}

/// The path is resolved because the gateway reports resolved paths. On macOS the temporary folder
/// is behind a link, and on Windows its name may be a short alias.
fn temporary_folder() -> TempDir {
    TempDir::new_in(dunce::canonicalize(env::temp_dir()).unwrap()).unwrap()
}

impl Sandbox {
    /// Creates a sandbox with an empty config.
    pub fn new() -> Self {
        let sandbox = Self { dir: temporary_folder(), env: Vec::new() };
        fs::create_dir(sandbox.path("logs")).unwrap();
        sandbox.configure("");
        sandbox
    }

    /// Creates a sandbox with one puppet, `p`. `rest` is appended to the config after the puppet's
    /// table, so it may begin with more keys of that table.
    pub fn with_puppet(script: Value, rest: &str) -> Self {
        let sandbox = Self::new();
        sandbox.configure(&(sandbox.puppet("p", script) + rest));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Sets a variable for the gateways that are started from now on.
    pub fn env(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    /// Replaces the config, as an editor would. sysmon is off unless the text mentions it.
    pub fn configure(&self, text: &str) {
        let sysmon = if text.contains("sysmon") { "" } else { "\n[sysmon]\nenabled = false\n" };
        fs::write(self.path("gateway.new"), format!("{text}{sysmon}")).unwrap();
        fs::rename(self.path("gateway.new"), self.path("gateway.toml")).unwrap();
    }

    /// Writes a puppet's script, and returns its `[servers.NAME]` table.
    pub fn puppet(&self, name: &str, script: Value) -> String {
        let path = self.path(&format!("logs/{name}.json"));
        fs::write(&path, script.to_string()).unwrap();
        format!(
            "\n[servers.'{name}']\ncommand = '{}'\nargs = ['{}']\n",
            example("puppet").display(),
            path.display()
        )
    }

    /// Starts a puppet that serves `/mcp` and `/sse`. Port 0 means any port.
    pub async fn remote_puppet(&self, name: &str, script: Value, port: u16) -> Endpoint {
        self.puppet(name, script);
        let mut command = Command::new(example("puppet"));
        command
            .arg(self.path(&format!("logs/{name}.json")))
            .args(["--http", &format!("127.0.0.1:{port}")]);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let address = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .unwrap();
        Endpoint { origin: format!("http://{address}"), process }
    }

    /// Returns the `params` of each message with this method that a puppet has received.
    pub fn received(&self, puppet: &str, method: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.path(&format!("logs/{puppet}.log"))).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .filter(|entry| entry["method"] == method)
            .map(|mut entry| entry["params"].take())
            .collect()
    }

    pub async fn until_received(&self, puppet: &str, method: &str, count: usize) -> Vec<Value> {
        let enough = async || Some(self.received(puppet, method)).filter(|all| all.len() >= count);
        eventually(&format!("{puppet} received {count} of {method}"), enough).await
    }

    /// Releases each call whose argument `until` is `name`, and the puppet of that name if it has
    /// `starts_on_cue`. A cue stays given.
    pub fn cue(&self, name: &str) {
        fs::write(self.path(&format!("logs/{name}.cue")), "").unwrap();
    }

    /// Returns the process id of each start of a puppet.
    pub fn starts(&self, puppet: &str) -> Vec<u32> {
        let pids =
            fs::read_to_string(self.path(&format!("logs/{puppet}.pids"))).unwrap_or_default();
        pids.lines().flat_map(str::parse).collect()
    }

    /// Returns what the gateways of this sandbox have written to stderr so far.
    pub fn stderr(&self) -> String {
        fs::read_to_string(self.path("logs/stderr")).unwrap_or_default()
    }

    pub async fn until_logged(&self, part: &str) {
        eventually(&format!("{part:?} was logged"), async || {
            self.stderr().contains(part).then_some(())
        })
        .await;
    }

    /// Prepares an `mcpbay` command. It gets none of the developer's environment except the path.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcpbay"));
        command.env_clear().envs(env::vars_os().filter(|(name, _)| {
            name.eq_ignore_ascii_case("PATH") || name.eq_ignore_ascii_case("SYSTEMROOT")
        }));
        command.env("HOME", self.path("home")).env("USERPROFILE", self.path("home"));
        if cfg!(windows) {
            // Without these, Windows would name the developer's own folders.
            command.env("APPDATA", self.path("home/AppData/Roaming"));
            command.env("LOCALAPPDATA", self.path("home/AppData/Local"));
            command.env("TEMP", self.path("logs"));
        }
        command
            .env("MCPBAY_CONFIG", self.path("gateway.toml"))
            .env("MCPBAY_STATE_DIR", self.path("state"));
        command
            .envs(self.env.clone())
            .args(args)
            .current_dir(self.path("logs"))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command.stderr(
            fs::File::options().create(true).append(true).open(self.path("logs/stderr")).unwrap(),
        );
        command
    }

    pub async fn run(&self, args: &[&str]) -> CommandOutput {
        let output = timeout(HANG_TIMEOUT, self.command(args).stderr(Stdio::piped()).output())
            .await
            .unwrap()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        CommandOutput {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Starts `mcpbay serve`, which attaches to the background gateway. It is killed when the client
    /// is dropped.
    pub async fn stdio(&self, options: impl Into<Options>) -> Client {
        Client::stdio(self.command(&["serve"]), options.into()).await
    }

    /// Starts a gateway over stdio that is the client's own process.
    pub async fn private(&self, options: impl Into<Options>) -> Client {
        Client::stdio(self.command(&["serve", "--private"]), options.into()).await
    }

    pub async fn http(&self) -> Endpoint {
        self.http_with(&["serve", "--http", "0"]).await
    }

    pub async fn http_with(&self, args: &[&str]) -> Endpoint {
        let before = self.stderr().len();
        let mut process = self.command(args).spawn().unwrap();
        let origin = eventually("the gateway listened", async || {
            let said = self.stderr().split_off(before);
            assert!(process.try_wait().unwrap().is_none(), "the gateway ended: {said}");
            Some(said.split_once("listening on ")?.1.split_once("/mcp\n")?.0.to_owned())
        });
        Endpoint { origin: origin.await, process }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A background gateway that is still listing a server would outlast the test.
        #[cfg(unix)]
        for file in fs::read_dir(self.path("state/run")).into_iter().flatten().flatten() {
            use rustix::process::{Pid, Signal, kill_process};
            let text = fs::read(file.path()).unwrap_or_default();
            let record: Value = serde_json::from_slice(&text).unwrap_or_default();
            // The socket shows that the process id is still the gateway's.
            let address = record["address"].as_str().filter(|_| record["kind"] == "background");
            if address.is_some_and(|it| std::os::unix::net::UnixStream::connect(it).is_ok()) {
                let pid = Pid::from_raw(record["pid"].as_i64().unwrap() as i32).unwrap();
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        if std::thread::panicking() {
            let stderr = self.stderr();
            eprintln!(
                "The end of the gateway's stderr:\n{}",
                &stderr[stderr.floor_char_boundary(stderr.len().saturating_sub(4000))..]
            );
        }
    }
}

impl Endpoint {
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn port(&self) -> u16 {
        self.origin.rsplit(':').next().unwrap().parse().unwrap()
    }

    #[cfg(unix)]
    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// Connects a client to `/mcp`.
    pub async fn client(&self, options: impl Into<Options>) -> Client {
        Client::http(&self.url("/mcp"), options.into()).await
    }
}
