//! The system monitor, as an MCP client sees it, against the operating system's own figures.

use std::sync::Arc;

use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequestParams, CallToolResult, Tool},
    service::RunningService,
};
use serde_json::{Value, json};

use super::{GatewayStatus, ServerStatus, Sysmon, Viewer};

struct Client(RunningService<RoleClient, ()>);

impl Client {
    async fn admin() -> Self {
        Self::connect(true, GatewayStatus::default()).await
    }

    async fn connect(sees_processes: bool, status: GatewayStatus) -> Self {
        let viewer = Viewer {
            sees_processes,
            gateway: Arc::new(move || Box::pin(std::future::ready(status.clone()))),
        };
        let (near, far) = tokio::io::duplex(1 << 16);
        let sysmon = Sysmon::new(Arc::default(), viewer);
        tokio::spawn(async { sysmon.serve(far).await.unwrap().waiting().await });
        Self(().serve(near).await.unwrap())
    }

    async fn tools(&self) -> Vec<Tool> {
        self.0.list_all_tools().await.unwrap()
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<CallToolResult, ServiceError> {
        let arguments = serde_json::from_value(arguments).unwrap();
        self.0
            .call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments))
            .await
    }

    /// The text and the structured content of a call that must succeed.
    async fn ask(&self, tool: &str, arguments: Value) -> (String, Value) {
        let result = self.call(tool, arguments).await.unwrap();
        assert_eq!(result.is_error, Some(false), "{result:?}");
        (result.content[0].as_text().unwrap().text.clone(), result.structured_content.unwrap())
    }

    async fn data(&self, tool: &str) -> Value {
        self.ask(tool, json!({})).await.1
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Allows only keywords that every client's validator knows, and that `assert_conforms` checks.
fn assert_plain(schema: &Value) {
    assert!(schema.get("type").is_some(), "{schema} has no type");
    for (keyword, value) in schema.as_object().unwrap() {
        match keyword.as_str() {
            "properties" => value.as_object().unwrap().values().for_each(assert_plain),
            "items" => assert_plain(value),
            "type" | "description" | "required" | "enum" | "minimum" => {}
            "default" | "maximum" | "additionalProperties" => {} // Inputs only.
            _ => panic!("{keyword} in {schema}"),
        }
    }
}

fn assert_conforms(value: &Value, schema: &Value) {
    let allows = |kind: &str| {
        schema["type"] == kind
            || schema["type"].as_array().is_some_and(|k| k.contains(&kind.into()))
    };
    let fits = match value {
        Value::Null => allows("null"),
        Value::Bool(_) => allows("boolean"),
        Value::Number(n) => {
            (allows("number") || allows("integer") && !n.is_f64())
                && n.as_f64() >= schema["minimum"].as_f64()
        }
        Value::String(_) => {
            allows("string") && schema.get("enum").is_none_or(|all| items(all).contains(value))
        }
        Value::Array(elements) => {
            elements.iter().for_each(|element| assert_conforms(element, &schema["items"]));
            allows("array")
        }
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, field)| assert_conforms(field, &schema["properties"][key]));
            let present = |key: &Value| fields.contains_key(key.as_str().unwrap());
            allows("object") && items(&schema["required"]).iter().all(present)
        }
    };
    assert!(fits, "{value} does not conform to {schema}");
}

fn gateway_with(server: ServerStatus) -> GatewayStatus {
    GatewayStatus { servers: vec![server], ..GatewayStatus::default() }
}

#[tokio::test]
async fn every_tool_is_read_only_and_conforms_to_a_plain_schema() {
    let server = ServerStatus { pid: Some(std::process::id()), ..ServerStatus::default() };
    let client = Client::connect(true, gateway_with(server)).await;
    let tools = client.tools().await;
    assert_eq!(tools.len(), 8);
    for tool in tools {
        assert_eq!(tool.annotations.unwrap().read_only_hint, Some(true));
        assert!(tool.description.unwrap().contains("0.2 s"));
        let (input, output) = (json!(tool.input_schema), json!(tool.output_schema));
        for schema in [&input, &output] {
            assert_eq!(schema["type"], "object");
            assert_plain(schema);
        }
        assert_conforms(&client.data(&tool.name).await, &output);
    }
}

#[tokio::test]
async fn processes_are_ranked_and_cut_as_asked() {
    let client = Client::admin().await;
    let (_, top) = client.ask("get_top_processes", json!({"sort_by": "memory", "limit": 2})).await;
    let [first, second] = items(&top["processes"]) else { panic!("{top}") };
    assert!(number(&first["memory_bytes"]) >= number(&second["memory_bytes"]));

    for mistake in [json!({"sort_by": "age"}), json!({"limit": 0}), json!({"sort": "memory"})] {
        assert_eq!(client.call("get_top_processes", mistake).await.unwrap().is_error, Some(true));
    }
}

#[tokio::test]
async fn gateway_status_says_why_a_tool_is_missing() {
    let mut status = gateway_with(ServerStatus {
        name: "笔记".into(),
        state: "down".into(),
        restarts: 3,
        last_error: Some("exit status 1\n- fetch: running".into()),
        notes: vec!["withheld: search".into()],
        ..ServerStatus::default()
    });
    status.config = Some("gateway.toml".into());
    status.config_error = Some("line 3: unknown key".into());
    let (text, data) =
        Client::connect(false, status).await.ask("get_gateway_status", json!({})).await;
    assert_eq!(
        text,
        "Config file: gateway.toml\nConfig error:\nline 3: unknown key\nServers:\n\
         - 笔记: down; tools: 0; restarts: 3\n  \
         Last error: exit status 1\\n- fetch: running\n  \
         Note: withheld: search"
    );
    assert_eq!(data["servers"][0]["last_error"], "exit status 1\n- fetch: running");
    assert_eq!(data["servers"][0]["usage"], Value::Null);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        fs,
        io::{BufRead, BufReader, Write},
        process::{Child, Command, Stdio},
    };

    use super::*;

    const SECRET: &str = "hunter2-c0ffee";
    const GIB: f64 = (1 << 30) as f64;

    /// An idle shell whose child, named `spinner`, loops. Both were started with a secret.
    struct BusyLoop(Child);

    impl BusyLoop {
        fn start() -> Self {
            let script = "(printf spinner >/proc/self/comm; echo; while :; do :; done) & read _; kill $!; wait";
            let mut shell = Command::new("sh");
            shell.args(["-c", script, SECRET]).env("TOKEN", SECRET);
            let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            BufReader::new(shell.stdout.take().unwrap()).skip_until(b'\n').unwrap();
            Self(shell)
        }

        fn as_server(&self) -> GatewayStatus {
            gateway_with(ServerStatus { pid: Some(self.0.id()), ..ServerStatus::default() })
        }
    }

    impl Drop for BusyLoop {
        fn drop(&mut self) {
            // Waiting closes the shell's stdin, which is its cue to end the loop.
            self.0.wait().unwrap();
        }
    }

    /// The numbers on the first line of `text` that starts with `key`.
    fn row(text: &str, key: &str) -> Vec<f64> {
        let line = text.lines().find_map(|line| line.trim_start().strip_prefix(key)).unwrap();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    }

    fn proc(file: &str) -> String {
        fs::read_to_string(format!("/proc/{file}")).unwrap()
    }

    fn find<'a>(array: &'a Value, key: &str, wanted: &str) -> &'a Value {
        let found = items(array).iter().find(|item| item[key] == wanted);
        found.unwrap_or_else(|| panic!("no {wanted} in {array}"))
    }

    /// For figures that other programs move while the test runs.
    fn assert_near(value: &Value, expected: f64, tolerance: f64) {
        assert!((number(value) - expected).abs() <= tolerance, "{value} is far from {expected}");
    }

    /// Everything that the client is told by all of its tools.
    async fn everything(client: &Client) -> String {
        let mut told = String::new();
        for tool in client.tools().await {
            let (text, data) = client.ask(&tool.name, json!({})).await;
            told += &format!("{text}{data}");
        }
        told
    }

    #[tokio::test]
    async fn cpu_and_memory_agree_with_proc() {
        let client = Client::admin().await;
        let (cpu, memory) =
            (client.data("get_cpu_status").await, client.data("get_memory_status").await);

        let cores = proc("stat").lines().filter(|line| line.starts_with("cpu")).count() - 1;
        assert_eq!(cpu["logical_cores"], cores);
        assert_eq!(items(&cpu["cores"]).len(), cores);
        assert_near(&cpu["load_average"]["fifteen_minutes"], row(&proc("loadavg"), "")[2], 1.0);

        let meminfo = |key| row(&proc("meminfo"), key)[0] * 1024.0;
        assert_eq!(number(&memory["ram"]["total_bytes"]), meminfo("MemTotal:"));
        assert_near(&memory["ram"]["available_bytes"], meminfo("MemAvailable:"), GIB);
        let swap = Some(meminfo("SwapTotal:")).filter(|&total| total > 0.0);
        assert_eq!(memory["swap"]["total_bytes"].as_f64(), swap);
    }

    #[tokio::test]
    async fn the_root_volume_agrees_with_df() {
        let disks = Client::admin().await.data("get_disk_status").await;
        let space = &find(&disks["volumes"], "mount_point", "/")["space"];

        let df = Command::new("df").args(["-Pk", "/"]).output().unwrap().stdout;
        let df = String::from_utf8(df).unwrap().replace('%', "");
        let [total, used, available, percent] = row(df.lines().nth(1).unwrap(), "")[..] else {
            panic!("{df}")
        };
        assert_near(&space["total_bytes"], total * 1024.0, 1024.0);
        assert_near(&space["used_bytes"], used * 1024.0, GIB);
        assert_near(&space["available_bytes"], available * 1024.0, GIB);
        assert_near(&space["used_percent"], percent, 2.0);
    }

    #[tokio::test]
    async fn loopback_traffic_shows_up_and_agrees_with_proc() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _receiver = listener.accept().unwrap();
        sender.set_nodelay(true).unwrap();
        let traffic = tokio::spawn(async move {
            while sender.write_all(b"tick").is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        });

        let received = || row(&proc("net/dev"), "lo:")[0];
        let before = received();
        let network = Client::admin().await.data("get_network_status").await;
        traffic.abort();
        let loopback = find(&network["interfaces"], "name", "lo");
        assert!((before..=received()).contains(&number(&loopback["total_received_bytes"])));
        assert!(number(&loopback["received_bytes_per_second"]) > 0.0);
    }

    #[tokio::test]
    async fn a_busy_loop_shows_up_in_cpu_processes_and_its_servers_tree() {
        let busy = BusyLoop::start();
        let client = Client::connect(true, busy.as_server()).await;
        // On a crowded machine the loop gets only a share of a core.
        let a_share = 2.0;

        let cpu = client.data("get_cpu_status").await;
        let all_cores: f64 = items(&cpu["cores"]).iter().map(|c| number(&c["used_percent"])).sum();
        assert!(all_cores >= 50.0, "{cpu}");
        assert_near(&cpu["used_percent"], all_cores / number(&cpu["logical_cores"]), 10.0);

        let (_, top) = client.ask("get_top_processes", json!({"limit": 100})).await;
        assert!(number(&find(&top["processes"], "name", "spinner")["cpu_percent"]) >= a_share);

        let gateway = client.data("get_gateway_status").await;
        let usage = &gateway["servers"][0]["usage"];
        assert!(number(&usage["cpu_percent"]) >= a_share, "{usage}");
        assert!(number(&usage["memory_bytes"]) > 0.0);
    }

    #[tokio::test]
    async fn no_command_line_or_environment_is_told() {
        let busy = BusyLoop::start();
        let client = Client::connect(true, busy.as_server()).await;
        let (text, data) = client.ask("get_top_processes", json!({"limit": 100})).await;
        let told = format!("{text}{data}{}", everything(&client).await);
        assert!(told.contains("spinner"));
        assert!(!told.contains(SECRET));
    }

    #[tokio::test]
    async fn a_viewer_who_may_not_see_processes_is_told_of_none() {
        let busy = BusyLoop::start();
        let client = Client::connect(false, busy.as_server()).await;
        assert!(client.tools().await.iter().all(|tool| tool.name != "get_top_processes"));
        assert!(client.call("get_top_processes", json!({})).await.is_err());
        assert_eq!(client.data("get_system_overview").await["top_processes"], json!([]));
        assert!(!everything(&client).await.contains("spinner"));
    }

    #[tokio::test]
    async fn gpus_are_listed_or_plainly_not_available() {
        let (text, data) = Client::admin().await.ask("get_gpu_status", json!({})).await;
        assert_eq!(text == "GPUs: not available", items(&data["gpus"]).is_empty());
    }
}
