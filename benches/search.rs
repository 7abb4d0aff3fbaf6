//! The quality and speed of tool search, through the real binary, on two public data sets:
//!
//!     cargo bench --bench search -- DIR
//!
//! `DIR/livemcpbench` holds `tools.json` and `all_annotations.json` of icip-cas/LiveMCPBench, and
//! `DIR/metatool` holds `plugin_des.json` and a `queries.csv` of HowieHwong/MetaTool.

use std::{
    collections::HashSet,
    env, fs,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::{Value, json};
use tempfile::TempDir;

type Servers = IndexMap<String, Vec<Value>>;
/// A query, and the tools that it needs.
type Task = (String, HashSet<String>);

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let data = match &args[..] {
        [flag, tools] if flag == "--serve" => return serve(&read(tools)?),
        [data] => Path::new(data),
        _ => anyhow::bail!("name the folder with the data sets"),
    };
    let (live, live_tasks) = live_mcp_bench(&data.join("livemcpbench"))?;
    let (meta, meta_tasks) = meta_tool(&data.join("metatool"))?;
    let copies = live.values().flatten().cycle().take(10_000).zip(0..).map(|(tool, n)| {
        let mut copy = tool.clone();
        copy["name"] = format!("{}_{n}", text(&tool["name"])).into();
        copy
    });
    let many = Servers::from([("many".to_owned(), copies.collect())]);

    println!(
        "| Tools | Queries | Recall at 5 | List, bytes | In search mode | Longest answer | First search, ms | p50, ms | p99, ms |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    [(&live, &live_tasks), (&meta, &meta_tasks), (&many, &live_tasks)]
        .into_iter()
        .try_for_each(|(servers, tasks)| measure(servers, tasks))
}

fn measure(servers: &Servers, tasks: &[Task]) -> Result<()> {
    let (mut whole, mut searched) =
        (Gateway::start(servers, "list")?, Gateway::start(servers, "search")?);
    let [listed, short_list] =
        [&mut whole, &mut searched].map(|gateway| gateway.request("tools/list", json!({})));
    let (listed, short_list) = (listed?.0["tools"].take(), short_list?.0["tools"].take());
    // The labels use the tools' own names, which `serve` has put in their `_meta`.
    let own_names: IndexMap<_, _> =
        items(&listed).map(|tool| (text(&tool["name"]), text(&tool["_meta"]["own"]))).collect();

    let (mut recall, mut longest, mut times) = (0.0, 0, Vec::new());
    for (query, needed) in tasks {
        let (result, millis) = searched.request(
            "tools/call",
            json!({ "name": "search_tools", "arguments": { "query": query } }),
        )?;
        let found: HashSet<_> = items(&result["structuredContent"]["tools"])
            .map(|tool| own_names[text(&tool["name"])])
            .collect();
        recall += needed.iter().filter(|tool| found.contains(tool.as_str())).count() as f64
            / (needed.len() * tasks.len()) as f64;
        longest = longest.max(text(&result["content"][0]["text"]).len());
        times.push(millis);
    }
    // The copies only make the catalog larger for the timing. No task needs them.
    let recall = if recall > 0.0 { format!("{recall:.3}") } else { String::new() };
    let first = times.remove(0);
    times.sort_by(f64::total_cmp);
    let (p50, p99, sizes) = (
        times[times.len() / 2],
        times[times.len() * 99 / 100],
        [&listed, &short_list].map(|list| list.to_string().len()),
    );
    println!(
        "| {} | {} | {recall} | {} | {} | {longest} | {first:.0} | {p50:.2} | {p99:.2} |",
        own_names.len(),
        tasks.len(),
        sizes[0],
        sizes[1]
    );
    Ok(())
}

fn live_mcp_bench(folder: &Path) -> Result<(Servers, Vec<Task>)> {
    let mut servers = Servers::new();
    for (name, server) in items(&read(folder.join("tools.json"))?)
        .filter_map(|entry| entry["tools"].as_object())
        .flatten()
    {
        let name = if servers.contains_key(name) { format!("{name}2") } else { name.clone() };
        servers.insert(name, items(&server["tools"]).cloned().collect());
    }
    let known: HashSet<_> = servers.values().flatten().map(|tool| text(&tool["name"])).collect();
    let annotations = read(folder.join("all_annotations.json"))?;
    let tasks = items(&annotations).map(|task| {
        let needed = text(&task["Annotator Metadata"]["Tools"])
            .lines()
            .map(|line| line.split_once('.').map_or(line, |(_, name)| name).trim());
        (
            text(&task["Question"]).to_owned(),
            needed.filter(|name| known.contains(name)).map(String::from).collect(),
        )
    });
    let tasks = tasks.filter(|(_, needed): &Task| !needed.is_empty()).collect();
    Ok((servers, tasks))
}

fn meta_tool(folder: &Path) -> Result<(Servers, Vec<Task>)> {
    let plugins = read(folder.join("plugin_des.json"))?;
    let tool = |(name, description)| json!({ "name": name, "description": description, "inputSchema": { "type": "object" } });
    let tools = plugins.as_object().into_iter().flatten().map(tool).collect();
    let rows = csv::Reader::from_path(folder.join("queries.csv"))?.into_deserialize();
    let tasks =
        rows.map(|row| row.map(|(query, tool): (String, String)| (query, HashSet::from([tool]))));
    Ok((Servers::from([("plugins".to_owned(), tools)]), tasks.collect::<Result<_, _>>()?))
}

struct Gateway {
    process: Child,
    output: BufReader<ChildStdout>,
    _dir: TempDir,
}

impl Gateway {
    fn start(servers: &Servers, mode: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        let mut config = format!(
            "sysmon.enabled = false\nprofiles.default.mode = '{mode}'\nlimits = {{ list_wait = '5m', stdio_message = '64MiB' }}\n"
        );
        for (n, (name, tools)) in servers.iter().enumerate() {
            fs::write(dir.path().join(n.to_string()), json!(tools).to_string())?;
            config += &format!(
                "servers.{name:?} = {{ command = {:?}, args = ['--serve', '{n}'] }}\n",
                env::current_exe()?
            );
        }
        fs::write(dir.path().join("gateway.toml"), config)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcpbay"));
        command
            .args(["serve", "--config", "gateway.toml"])
            .current_dir(&dir)
            .env("MCPBAY_STATE_DIR", "state");
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut gateway = Self {
            output: BufReader::new(process.stdout.take().context("no stdout")?),
            process,
            _dir: dir,
        };
        gateway.request("initialize", json!({ "protocolVersion": "2025-11-25" }))?;
        Ok(gateway)
    }

    /// Returns the result, and the round trip in milliseconds.
    fn request(&mut self, method: &str, params: Value) -> Result<(Value, f64)> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
            .to_string()
            + "\n";
        let (mut line, sent) = (String::new(), Instant::now());
        self.process.stdin.as_mut().context("no stdin")?.write_all(request.as_bytes())?;
        while !line.contains(r#""id":1"#) {
            line.clear();
            anyhow::ensure!(self.output.read_line(&mut line)? > 0, "the gateway ended");
        }
        let millis = sent.elapsed().as_secs_f64() * 1e3;
        Ok((serde_json::from_str::<Value>(&line)?["result"].take(), millis))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// Acts as a server that only lists these tools.
fn serve(tools: &Value) -> Result<()> {
    let mut tools = tools.clone();
    tools
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|tool| tool["_meta"] = json!({ "own": tool["name"] }));
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match text(&request["method"]) {
            "initialize" => {
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } })
            }
            "tools/list" => json!({ "tools": tools }),
            _ => continue,
        };
        println!("{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }
    Ok(())
}

fn read(path: impl AsRef<Path>) -> Result<Value> {
    Ok(serde_json::from_slice(
        &fs::read(&path).with_context(|| path.as_ref().display().to_string())?,
    )?)
}

fn items(array: &Value) -> impl Iterator<Item = &Value> + Clone {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
