//! Starts each gateway that is compared on one core, with everything else on the other.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, ChildStdin, ChildStdout, Command},
};
use url::Url;

use crate::{
    load::{Load, Setup},
    secure::Secure,
    support::background_gateway,
};

const GATEWAY_CORE: &str = "0";
const OTHER_CORE: &str = "1";
const BOTH_CORES: &str = "0,1";
pub const MCPBAY: &str = env!("CARGO_BIN_EXE_mcpbay");

pub enum Contender {
    Defaults,
    /// mcpbay with a token, a profile and a rule.
    Team,
    /// Another build of mcpbay, at its defaults.
    Baseline(PathBuf),
    Peer(PathBuf),
    Nginx(PathBuf),
    Given(Url, Option<u32>),
}

pub struct Running {
    pub url: Url,
    pid: Option<u32>,
    /// The prefix that this gateway gives to tool names.
    pub prefix: String,
    pub headers: String,
    pub pipes: Option<(ChildStdin, ChildStdout)>,
    pub secure: Option<Secure>,
    /// The gateway, the HTTP server and their folder, unless the endpoint was given.
    started: Option<([Child; 2], TempDir)>,
}

impl Running {
    /// Adds up a figure of the process that was started and of its background gateway, if any.
    pub fn total(&self, figure: impl Fn(Option<u32>) -> f64) -> f64 {
        let state = self.started.as_ref().map(|(_, dir)| dir.path().join("state"));
        let background = state.and_then(|state| background_gateway(&state));
        figure(self.pid) + background.map_or(0.0, |pid| figure(Some(pid)))
    }
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Defaults => "mcpbay",
            Self::Team => "mcpbay, team",
            Self::Baseline(_) => "mcpbay, baseline",
            Self::Peer(_) => "mcp-proxy",
            Self::Nginx(_) => "nginx",
            Self::Given(..) => "given",
        }
    }

    pub fn serves(&self, load: &Load) -> bool {
        match self {
            Self::Defaults | Self::Baseline(_) => true,
            _ if load.setup != Setup::Usual || load.is_modern || load.has_modern_server => false,
            Self::Team | Self::Given(..) => true,
            Self::Peer(_) => !matches!(load.subject, "read" | "progress"),
            Self::Nginx(_) => load.server == "web",
        }
    }

    pub async fn start(&self, load: &Load) -> anyhow::Result<Running> {
        // Under target/, so that the audit log goes to a real disk.
        let (dir, port) = (TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?, free_port()?);
        let (config, exe, web) =
            (dir.path().join("config.toml"), env::current_exe()?, free_port()?);
        let (times, tools) = (load.times.to_string(), load.tools());
        let web_server = Command::new(&exe)
            .args(["upstream", &web.to_string(), "--times", &times])
            .kill_on_drop(true)
            .spawn()?;
        until_open(web).await?;
        let pipe = format!(
            "command = 'taskset'\nargs = ['-c', '{OTHER_CORE}', '{}', 'upstream', '--times={times}', '--tools={tools}']",
            exe.display()
        );
        let cores = if load.setup == Setup::TwoCores { BOTH_CORES } else { GATEWAY_CORE };
        let mut secure = None;
        let (mut path, mut prefix, mut headers) =
            ("/mcp", format!("{}__", load.server), String::new());
        let mut command = Command::new("taskset");
        command.args(["-c", cores]).env("MCPBAY_STATE_DIR", dir.path().join("state"));

        match self {
            Self::Given(url, pid) => {
                return Ok(Running {
                    url: url.clone(),
                    pid: *pid,
                    prefix,
                    headers,
                    pipes: None,
                    secure,
                    started: None,
                });
            }
            Self::Defaults | Self::Team | Self::Baseline(_) => {
                let protocol = if load.has_modern_server { "2026-07-28" } else { "2025-11-25" };
                let mut text = format!(
                    "[servers.pipe]\n{pipe}\nprotocol = '{protocol}'\n[servers.web]\nurl = 'http://127.0.0.1:{web}/mcp'\n"
                );
                match load.setup {
                    Setup::Sse => path = "/sse",
                    Setup::Search => text += "[profiles.default]\nmode = 'search'\n",
                    Setup::Secure => {
                        let secure = secure.insert(Secure::set_up(dir.path()).await?);
                        text += &secure.settings;
                        headers = format!("authorization: Bearer {}\r\n", secure.token);
                    }
                    _ => {}
                }
                fs::write(&config, text)?;
                if matches!(self, Self::Team) {
                    headers = format!("authorization: Bearer {}\r\n", make_a_team(&config).await?);
                }
                let program =
                    if let Self::Baseline(path) = self { path } else { Path::new(MCPBAY) };
                command.arg(program).args(["serve", "--config"]).arg(&config);
                if !matches!(load.setup, Setup::Stdio { .. }) {
                    command.args(["--http", &port.to_string()]);
                } else if load.setup == (Setup::Stdio { is_private: true })
                    && has_private_option(program).await?
                {
                    command.arg("--private");
                }
            }
            Self::Peer(program) => {
                let text = format!(
                    "[proxy]\nname = 'peer'\nseparator = '__'\nlisten = {{ host = '127.0.0.1', port = {port} }}\n\
                     [observability]\naudit = true\nlog_level = 'info,mcp::audit=info'\n\
                     [[backends]]\nname = 'pipe'\ntransport = 'stdio'\n{pipe}\n\
                     [[backends]]\nname = 'web'\ntransport = 'http'\nurl = 'http://127.0.0.1:{web}/mcp'\n"
                );
                fs::write(&config, text)?;
                command.arg(program).arg("--config").arg(&config);
                path = "/";
            }
            Self::Nginx(program) => {
                let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                    .map(|kind| format!("{kind}_temp_path temp;"))
                    .concat();
                let text = format!(
                    "daemon off; master_process off; user root root; pid pid; events {{}}\n\
                     http {{ access_log off; keepalive_requests 100000000; {temp_paths}\n\
                     upstream web {{ server 127.0.0.1:{web}; keepalive 64; keepalive_requests 100000000; }}\n\
                     server {{ listen 127.0.0.1:{port}; location / {{\n\
                     proxy_pass http://web; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_max_temp_file_size 0; }} }} }}"
                );
                fs::write(&config, text)?;
                command
                    .arg(program)
                    .args(["-e", "stderr", "-p"])
                    .arg(dir.path())
                    .arg("-c")
                    .arg(&config);
                prefix.clear();
            }
        }

        let log = dir.path().join("stderr");
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        let pipes = if matches!(load.setup, Setup::Stdio { .. }) {
            process.stdin.take().zip(process.stdout.take())
        } else {
            None
        };
        if pipes.is_none() {
            until_open(port).await.with_context(|| fs::read_to_string(log).unwrap_or_default())?;
        }
        let url = format!("http://127.0.0.1:{port}{path}").parse()?;
        Ok(Running {
            url,
            pid: process.id(),
            prefix,
            headers,
            pipes,
            secure,
            started: Some(([process, web_server], dir)),
        })
    }
}

/// Pins this process to the other core. Its children inherit that, unless they are moved.
pub async fn leave_the_gateways_core() -> anyhow::Result<()> {
    let mut taskset = Command::new("taskset");
    let pin = taskset.args(["-apc", OTHER_CORE, &process::id().to_string()]).output().await?;
    ensure!(pin.status.success(), "the benchmark needs two cores");
    Ok(())
}

/// Whether this build of mcpbay has `serve --private`. An older one is always private.
async fn has_private_option(program: &Path) -> anyhow::Result<bool> {
    let help = Command::new(program).args(["serve", "--help"]).output().await?;
    Ok(String::from_utf8_lossy(&help.stdout).contains("--private"))
}

/// Adds a user to the config, and returns their token.
async fn make_a_team(config: &Path) -> anyhow::Result<String> {
    let profile = "[profiles.member]\nallow = ['pipe__*', 'web__*']\nresources = ['pipe']\n\
                   [[profiles.member.rules]]\ntool = '*'\nargument = 'text'\nmatches = '[0-9]+'\n";
    fs::write(config, fs::read_to_string(config)? + profile)?;
    let mut command = Command::new(MCPBAY);
    command.args(["user", "add", "bench", "--profile", "member", "--config"]).arg(config);
    let added = command.env("MCPBAY_STATE_DIR", config.with_file_name("state")).output().await?;
    ensure!(added.status.success(), "{}", String::from_utf8_lossy(&added.stderr));
    Ok(String::from_utf8(added.stdout)?.trim().to_owned())
}

pub fn free_port() -> anyhow::Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub async fn until_open(port: u16) -> anyhow::Result<()> {
    for _ in 0..1000 {
        if TcpStream::connect(("127.0.0.1", port)).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("nothing came to listen on port {port}")
}
