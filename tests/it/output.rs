//! Servers whose output is not only proper messages, one to a line.
//! Unix only, since the server is a shell script.
#![cfg(unix)]

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// A server that answers a call by running the file that its `script` argument names. There, `reply TEXT`
/// prints the reply without a line break, and `$id` is the call's id.
const SERVER: &str = r#"
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"%s"}]}}' "$id" "$1"; }
answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
while read -r line; do
  id=${line#*\"id\":}; id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*) answer '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) answer '"result":{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) script=${line#*\"script\":\"}; . "./${script%%\"*}" ;;
    *'"id"'*) answer '"error":{"code":-32601,"message":"no"}' ;;
    *) id=null; answer '"error":{"code":-32600,"message":"a notification"}' ;;
  esac
done
"#;

fn shell_server() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("server.sh"), SERVER).unwrap();
    sandbox.configure(
        "[servers.s]\ncommand = 'sh'\nargs = ['server.sh']\n[limits]\nmessage = '4 MiB'\n",
    );
    sandbox
}

async fn run(sandbox: &Sandbox, client: &Client, script: &str) -> Value {
    let name = format!("{}.sh", fastrand::u64(..));
    std::fs::write(sandbox.path(&name), script).unwrap();
    client.call("s__run", json!({ "script": name })).await
}

#[tokio::test]
async fn a_reply_is_found_among_stray_text() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    for script in [
        "printf working...; reply right; echo",
        "reply right; echo done",
        r"printf '\033[32m\357\273\277'; reply right; printf '\033[0m\n'",
        r#"printf '{"jsonrpc":"2.0","method":"notifications/x"}'; reply right; echo"#,
        r#"printf '\377 {"id": {"id": oops '; printf 50%%; reply right; echo"#,
        r#"printf '{"jsonrpc":"2.0","method":"x","params":{"a":"cut'; reply right; echo"#,
        r"yes '{[' | head -n 500000 | tr -d '\n'; printf ...; reply right; echo",
    ] {
        assert_eq!(text(&run(&sandbox, &client, script).await), "right", "{script}");
    }
}

#[tokio::test]
async fn a_message_in_a_servers_log_is_never_the_result() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    for logged in [
        r#"echo "got $line"; sleep 2"#,
        r#"echo "WARN retrying {\"id\": $id, \"error\": \"busy\"}"; sleep 2"#,
        r#"echo "cached...{\"id\": $id, \"result\": {}}"; sleep 2"#,
        "printf 'old: '; (id=$((id - 1)); reply wrong); echo; sleep 2",
        "printf 'sending: %s\n' \"$(reply wrong)\"",
        "printf '%s was cached\n' \"$(reply wrong)\"",
    ] {
        let script = format!("out=$({logged}; reply right); echo \"$out\"");
        let script =
            if logged.contains("sleep") { format!("{logged}; reply right; echo") } else { script };
        assert_eq!(text(&run(&sandbox, &client, &script).await), "right", "{script}");
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_trusted_or_read_fails_its_call() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    for (script, cause) in [
        ("printf 'draft: '; reply wrong; echo", "print such text to stderr"),
        (r#"printf x; answer '"result":{"n":NaN}'"#, "is unusable"),
        (r#"printf 'x{"result":{"n":NaN},"jsonrpc":"2.0","id":%s}\n' $id"#, "is unusable"),
        (r#"yes '{"id":[x' | head -n 100000 | tr -d '\n'; reply lost; echo"#, "is unusable"),
        (r#"printf x; reply "$(head -c 5000000 /dev/zero | tr '\0' x)"; echo"#, "limits.message"),
        (r#"printf 'x{"jsonrpc":"2.0","result":{"n":NaN},"id":%s}\n' $id"#, "is unusable"),
        (r#"printf 'x{"id":%s,"result":{"n":NaN},"jsonrpc":"2.0"}\n' $id"#, "is unusable"),
        ("reply wrong | cut -c -60", "is unusable"),
        (r#"id=null; answer '"error":{"code":-32700,"message":"unreadable"}'"#, "unreadable"),
    ] {
        assert_contains(&run(&sandbox, &client, script).await["error"]["message"], cause);
    }
    assert_eq!(text(&run(&sandbox, &client, "reply right; echo").await), "right");
}

#[tokio::test]
async fn an_error_without_an_id_fails_only_the_call_that_gets_no_reply() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    let slow =
        "(touch began; until [ -e refused ]; do sleep 0.1; done; sleep 2; reply right; echo) &";
    let refused = async {
        eventually("it began", async || sandbox.path("began").exists().then_some(())).await;
        let script =
            r#"id=null; answer '"error":{"code":-32700,"message":"unreadable"}'; touch refused"#;
        run(&sandbox, &client, script).await
    };
    let (slow, refused) = tokio::join!(run(&sandbox, &client, slow), refused);
    assert_eq!(text(&slow), "right");
    assert_eq!(refused["error"]["message"], "unreadable");
}

#[tokio::test]
async fn a_flood_is_logged_in_part_and_the_rest_is_counted() {
    let mut sandbox = shell_server();
    sandbox.env("MCPBAY_LOG", "debug");
    let mut gateway = sandbox.http().await;
    let client = gateway.client(MODERN).await;
    let log = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"JUNK"}}"#;
    let flood = "yes JUNK | head -n 3000; yes JUNK | head -n 3000 >&2; reply right; echo";
    for _restart in 0..2 {
        assert_eq!(text(&run(&sandbox, &client, flood).await), "right");
        run(&sandbox, &client, &format!("reply ok; echo; yes '{log}' | head -n 3000")).await;
        run(&sandbox, &client, "exit 1").await;
        eventually("it restarted", async || {
            (text(&run(&sandbox, &client, "reply up; echo").await) == "up").then_some(())
        })
        .await;
    }
    signal(gateway.pid(), rustix::process::Signal::TERM);
    gateway.process.wait().await.unwrap();

    let stderr = sandbox.stderr();
    let left_out = |what: &str| -> usize {
        let counts = stderr.lines().filter_map(|line| line.split_once(what)?.0.rsplit(' ').next());
        counts.map(|count| count.parse::<usize>().unwrap()).sum()
    };
    let logged = stderr.matches("not MCP: JUNK").count();
    assert!(stderr.matches("JUNK").count() < 4000);
    assert!(logged + left_out(" more lines of its output") >= 6000);
    assert!(left_out(" more lines of its stderr") > 0);
}

#[tokio::test]
async fn a_request_that_the_server_logs_is_not_answered() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    let script = r#"
        exec 3<&0
        (while read -r more <&3; do echo "[stdin]$more"; done) &
        echo "[stdin]$line"; printf '\033[2m%s\033[0m\n' "$line"; sleep 2; reply right; echo"#;
    assert_eq!(text(&run(&sandbox, &client, script).await), "right");
}

#[tokio::test]
async fn errors_about_other_messages_fail_no_call() {
    let sandbox = shell_server();
    let client = sandbox.stdio(LEGACY).await;
    let pings = r#"echo '{"jsonrpc":"2.0","id":1,"method":"ping"}'; read -r pong"#;
    for (before, code) in [(":", -32601), (pings, -32600), (pings, -32700)] {
        let error = format!(r#"(id=null; answer '"error":{{"code":{code},"message":"no"}}')"#);
        let script = format!("{before}; {before}; {error}; {error}; sleep 2; reply right; echo");
        assert_eq!(text(&run(&sandbox, &client, &script).await), "right", "{script}");
    }
}

#[tokio::test]
async fn all_that_a_server_wrote_before_it_exited_is_read() {
    for (script, last) in [
        ("printf working...; reply right; echo; exit", "right"),
        ("yes x | head -n 60000; reply right; echo; exit", "right"),
        ("sleep 60 & yes x | head -n 60000; reply right; echo; exit", "right"),
        ("yes x | head -n 60000 >&2; echo the cause >&2; exit 1", "the cause"),
    ] {
        let sandbox = shell_server();
        let client = sandbox.stdio(LEGACY).await;
        let response = run(&sandbox, &client, script).await;
        assert!(text(&response).ends_with(last), "{script}: {response}");
    }
}

#[tokio::test]
async fn requests_that_a_server_has_not_read_count_against_their_user() {
    let sandbox = shell_server();
    sandbox.configure(
        "[servers.s]\ncommand = 'sh'\nargs = ['server.sh']\ntimeout = 0.2\n\
         [limits]\nbytes_per_user = '1MB'\n",
    );
    let gateway = sandbox.http().await;
    let client = gateway.client(LEGACY).await;
    let is_asleep = async || {
        run(&sandbox, &client, "touch asleep; sleep 120").await;
        sandbox.path("asleep").exists().then_some(())
    };
    eventually("it stopped reading", is_asleep).await;
    let arguments = json!({ "name": "s__run", "arguments": { "text": "x".repeat(100_000) } });
    let mut refusals = Vec::new();
    for _ in 0..14 {
        let call = client.compose("tools/call", arguments.clone()).to_string();
        let response = client.http_request(Method::POST).body(call).send().await.unwrap();
        refusals.push(response.text().await.unwrap().contains("limits.bytes_per_user"));
    }
    assert_eq!([refusals[0], refusals[13]], [false, true]);
}
