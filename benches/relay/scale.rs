//! Measures many sessions, streams, servers and tools, and each command, at one size and at ten
//! times that size.

use std::{
    env, fs,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use reqwest::{Client, Method, RequestBuilder, header::HeaderValue};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    contender::{MCPBAY, free_port, until_open},
    usage::memory_kib,
};

/// The commands to time. They run in order, and each depends on the effects of the earlier ones.
const COMMANDS: [&str; 15] = [
    "check",
    "tools",
    "call s0__echo",
    "add extra true",
    "remove extra",
    "import hosts.json --dry-run",
    "install cursor --file mcp.json",
    "secret list",
    "audit",
    "schema",
    "completions bash",
    "user add ada",
    "user list",
    "user rotate ada",
    "user remove ada",
];

#[derive(Default)]
struct Table(IndexMap<String, Vec<f64>>);

struct Deployment {
    folder: TempDir,
    port: u16,
    http: Client,
}

pub async fn measure() -> Result<()> {
    let mut table = Table::default();
    for times in [1, 10] {
        table.sessions(10_000 * times, 1_000 * times).await?;
        table.catalog("100 servers of 8 tools", &Deployment::new(100 * times, 8)?).await?;
        table.catalog("10,000 tools", &Deployment::new(1, 10_000 * times)?).await?;
        table.commands(&Deployment::new(10 * times, 100)?).await?;
    }
    println!("| | As named | Ten times as many |\n|---|--:|--:|");
    for (name, figures) in table.0 {
        println!("| {name} | {:.1} | {:.1} |", figures[0], figures[1]);
    }
    Ok(())
}

impl Table {
    fn add(&mut self, name: impl ToString, figure: f64) {
        self.0.entry(name.to_string()).or_default().push(figure);
    }

    async fn time<T>(&mut self, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let outcome = work.await.with_context(|| name.to_owned())?;
        self.add(format_args!("{name}, ms"), began.elapsed().as_secs_f64() * 1e3);
        Ok(outcome)
    }

    async fn sessions(&mut self, count: usize, streams: usize) -> Result<()> {
        let deployment = Deployment::new(1, 8)?;
        let gateway = deployment.serve().await?;
        let open = async || {
            let session = deployment.session().await?;
            deployment.ask(&session, "tools/list", json!({})).await?;
            deployment.ask(&session, "tools/call", json!({ "name": "s0__echo" })).await?;
            anyhow::Ok(session)
        };
        let mut sessions = vec![open().await?];
        let mut growth = growth_of(&gateway);
        let opening = async {
            for _ in 0..count {
                sessions.push(open().await?);
            }
            Ok(())
        };
        self.time("10,000 sessions: each opens, lists and calls in turn", opening).await?;
        self.add("10,000 sessions: each when idle, KiB", growth() / count as f64);
        let mut open_streams = Vec::new();
        for session in &sessions[..streams] {
            let request = deployment.request(Method::GET).header("mcp-session-id", session);
            open_streams.push(request.send().await?.error_for_status()?);
        }
        self.add("1,000 open streams: each, KiB", growth() / streams as f64);
        self.time("Reload with both", deployment.reload(&gateway, &sessions[0])).await?;
        stop(gateway).await
    }

    async fn catalog(&mut self, name: &str, deployment: &Deployment) -> Result<()> {
        let list =
            async || deployment.ask(&deployment.session().await?, "tools/list", json!({})).await;
        let gateway = deployment.serve().await?;
        let mut growth = growth_of(&gateway);
        self.time(&format!("{name}: the first list, with no cache"), list()).await?;
        self.add(format_args!("{name}: the gateway's own memory for them, MiB"), growth() / 1024.0);
        let session = deployment.session().await?;
        self.time(&format!("{name}: reload, until listed"), deployment.reload(&gateway, &session))
            .await?;
        self.time(&format!("{name}: stopping"), stop(gateway)).await?;
        let gateway = deployment.serve().await?;
        self.time(&format!("{name}: the first list, from the cache"), list()).await?;
        stop(gateway).await
    }

    async fn commands(&mut self, deployment: &Deployment) -> Result<()> {
        let hosts = json!({ "mcpServers": { "imported": { "command": "true" } } });
        fs::write(deployment.folder.path().join("hosts.json"), hosts.to_string())?;
        for command in COMMANDS {
            let running = async {
                let ran = deployment.mcpbay(command).output().await?;
                ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
                Ok(())
            };
            self.time(&format!("10 servers of 100 tools: `{command}`"), running).await?;
        }
        Ok(())
    }
}

impl Deployment {
    fn new(servers: usize, tools: usize) -> Result<Self> {
        let mut config = "http.sessions = 1_000_000\n\
            limits = { tools = 100_000, children = 1000, children_per_user = 1000, list_wait = '1m' }\n"
            .to_owned();
        for n in (0..servers).rev() {
            // The variable keeps the servers from sharing one entry in the cache.
            config += &format!(
                "[servers.s{n}]\ncommand = {:?}\nargs = ['upstream', '--times=0', '--tools={tools}']\nenv.N = '{n}'\n",
                env::current_exe()?
            );
        }
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        fs::write(folder.path().join("gateway.toml"), config)?;
        Ok(Self { folder, port: free_port()?, http: Client::builder().no_proxy().build()? })
    }

    fn mcpbay(&self, arguments: &str) -> Command {
        let (mut command, folder) = (Command::new(MCPBAY), self.folder.path());
        command.args(arguments.split(' ')).current_dir(folder).kill_on_drop(true);
        command.env("MCPBAY_CONFIG", folder.join("gateway.toml"));
        command.env("MCPBAY_STATE_DIR", folder.join("state")).env("HOME", folder);
        command
    }

    async fn serve(&self) -> Result<Child> {
        let mut serve = self.mcpbay(&format!("serve --http {}", self.port));
        let gateway = serve.stderr(Stdio::null()).spawn()?;
        until_open(self.port).await.map(|()| gateway)
    }

    /// Renames a tool in the config, and waits until the gateway lists the new name.
    async fn reload(&self, gateway: &Child, session: &HeaderValue) -> Result<()> {
        let config = self.folder.path().join("gateway.toml");
        fs::write(&config, fs::read_to_string(&config)? + "tools.echo.name = 'renamed'\n")?;
        signal(gateway, "-HUP").await?;
        while !self.ask(session, "tools/list", json!({})).await?.contains("renamed") {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn session(&self) -> Result<HeaderValue> {
        let client = json!({ "name": "bench", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        let response = self.post("initialize", hello).send().await?;
        let id = response
            .headers()
            .get("mcp-session-id")
            .context("no session")?
            .as_bytes()
            .try_into()?;
        response.bytes().await?;
        Ok(id)
    }

    async fn ask(&self, session: &HeaderValue, method: &str, params: Value) -> Result<String> {
        let request = self.post(method, params).header("mcp-session-id", session);
        let reply = request.send().await?.text().await?;
        ensure!(
            reply.contains("s0__") || reply.contains(r#""text":""}"#),
            "a wrong reply: {reply:.300}"
        );
        Ok(reply)
    }

    fn post(&self, method: &str, params: Value) -> RequestBuilder {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let request = self.request(Method::POST).header("accept", "application/json");
        request.header("content-type", "application/json").body(body.to_string())
    }

    fn request(&self, method: Method) -> RequestBuilder {
        self.http.request(method, format!("http://127.0.0.1:{}/mcp", self.port))
    }
}

/// Returns a function that gives the growth in KiB of the gateway's private memory since its last
/// call.
fn growth_of(gateway: &Child) -> impl FnMut() -> f64 + use<> {
    let pid = gateway.id();
    let mut last = memory_kib(pid, "RssAnon");
    move || {
        let now = memory_kib(pid, "RssAnon");
        now - std::mem::replace(&mut last, now)
    }
}

async fn stop(mut gateway: Child) -> Result<()> {
    signal(&gateway, "-TERM").await?;
    gateway.wait().await?;
    Ok(())
}

async fn signal(gateway: &Child, signal: &str) -> Result<()> {
    let pid = gateway.id().context("it has ended")?;
    Command::new("sh").args(["-c", &format!("kill {signal} {pid}")]).status().await?;
    Ok(())
}
