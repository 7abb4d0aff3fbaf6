//! Who gets what from the console. `tests/console` has it in a browser.

use std::{fs, process::Stdio};

use reqwest::{RequestBuilder, Response, redirect};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

pub struct Browser {
    origin: String,
    /// Where its requests end up.
    server: String,
    cookie: String,
}

impl Browser {
    fn at(origin: &str) -> Self {
        Self { origin: origin.into(), server: origin.into(), cookie: String::new() }
    }

    #[cfg(target_os = "linux")]
    pub fn sent_to(&self, server: &str) -> Self {
        Self { origin: self.origin.clone(), server: server.into(), cookie: self.cookie.clone() }
    }

    pub async fn signed_in(origin: &str, token: &str) -> Self {
        let mut browser = Self::at(origin);
        browser.keep_cookie(&browser.post("sign-in", &format!("token={token}")).await);
        browser
    }

    fn keep_cookie(&mut self, response: &Response) {
        let cookie = response.headers()["set-cookie"].to_str().unwrap();
        assert_contains(cookie, "; HttpOnly; SameSite=Lax");
        self.cookie = cookie.split(';').next().unwrap().into();
    }

    fn request(&self, method: &str, page: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.redirect(redirect::Policy::none()).build().unwrap();
        let url = format!("{}/console/{page}", self.server);
        client.request(method.parse().unwrap(), url).header("cookie", &self.cookie)
    }

    pub async fn get(&self, page: &str) -> Response {
        self.request("GET", page).send().await.unwrap()
    }

    pub async fn read(&self, page: &str) -> String {
        self.get(page).await.error_for_status().unwrap().text().await.unwrap()
    }

    pub async fn post(&self, page: &str, form: &str) -> Response {
        let request = self.request("POST", page).header("origin", &self.origin);
        request.body(form.to_owned()).send().await.unwrap()
    }
}

/// Each user's token is their name. Only `ada` is an administrator.
fn team(rest: &str) -> Sandbox {
    let users =
        [("ada", "admin = true"), ("bob", "profiles = ['few']"), ("eve", "profiles = ['few']")];
    let users = users.map(|(name, more)| {
        let hash = token_hash(name);
        format!("[users.{name}]\ntoken_sha256 = '{hash}'\n{more}\n")
    });
    let profiles = "[profiles.all]\n[profiles.few]\nallow = ['p__echo', 'shared__*'] # Kept\n";
    let tools = json!({ "tools": ["echo", "count", "pid", "*"] });
    Sandbox::with_puppet(tools, &format!("{rest}\n{profiles}{}", users.concat()))
}

fn config(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("gateway.toml")).unwrap()
}

async fn until_status(browser: &Browser, page: &str, status: u16) {
    let probe = async || (browser.get(page).await.status() == status).then_some(());
    eventually(&format!("{page} answered {status}"), probe).await;
}

#[tokio::test]
async fn on_loopback_only_the_printed_link_gets_in_and_only_once() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.http().await;
    let mut browser = Browser::at(&gateway.origin);
    for page in ["", "tools", "audit", "calls.csv", "enter", "enter?key=00"] {
        assert_eq!(browser.get(page).await.status(), 401, "{page}");
    }
    assert_eq!(browser.post("sign-in", "token=").await.status(), 401);

    let said = sandbox.stderr();
    let link = said.split_once("/console/").unwrap().1.lines().next().unwrap();
    browser.keep_cookie(&browser.get(link).await);
    assert_eq!(Browser::at(&gateway.origin).get(link).await.status(), 401);
    let page = browser.request("GET", "").header("accept-language", "fr, zh-CN;q=0.9, en;q=0.8");
    let page = page.send().await.unwrap();
    assert_contains(
        page.headers()["content-security-policy"].to_str().unwrap(),
        "default-src 'none'",
    );
    assert_contains(page.text().await.unwrap(), "概览");

    sandbox.configure("http.auth = 'required'");
    until_status(&browser, "", 401).await;
}

#[tokio::test]
async fn a_member_reaches_only_what_is_their_own() {
    let sandbox = team("");
    let gateway = sandbox.http().await;
    let bob = Browser::signed_in(&gateway.origin, "bob").await;
    let eve = Browser::signed_in(&gateway.origin, "eve").await;
    assert!(!sandbox.stderr().contains("enter?key="));

    assert_eq!(bob.post("tool?name=p__echo", r#"json={"text":"bobs-plan"}"#).await.status(), 200);
    let calls = eventually("the call was indexed", async || {
        Some(bob.read("calls").await).filter(|page| page.contains("bobs-plan"))
    });
    let call = format!("call?id={}", &calls.await.split_once("call?id=").unwrap().1[..24]);
    assert_contains(bob.read(&call).await, "bobs-plan");
    assert_contains(bob.read("calls.csv").await, "bobs-plan");

    for page in ["calls?user=bob", "calls.csv?user=bob", "access", "tools?show=hidden"] {
        let text = eve.read(page).await;
        assert!(!text.contains("bobs-plan") && !text.contains("p__count"), "{page}");
    }
    for page in [&call, "tools?profile=all", "tool?name=p__count", "tool?name=p__count&profile=all"]
    {
        assert_eq!(eve.get(page).await.status(), 404, "{page}");
    }
    for page in ["audit", "usage", "events", "approvals"] {
        assert_eq!(eve.get(page).await.status(), 403, "{page}");
    }
    assert_eq!(eve.get("?live=1").await.headers()["location"], "access");
    for page in ["restart", "switch", "approve"] {
        assert_eq!(eve.post(page, "server=p&tool=p__echo").await.status(), 403, "{page}");
    }
    assert_eq!(eve.post("tool?name=p__count&profile=all", "").await.status(), 404);
    assert_eq!(eve.post("secret", "name=UNUSED&value=x").await.status(), 404);
}

#[tokio::test]
async fn a_shared_servers_login_is_an_administrators_business() {
    let sandbox = team("");
    let remote = sandbox.remote_puppet("r", json!({}), 0).await;
    let shared = format!("[servers.shared]\nurl = '{}'\nscope = 'shared'", remote.url("/mcp"));
    sandbox.configure(&(config(&sandbox) + &shared));
    let gateway = sandbox.http().await;
    let eve = Browser::signed_in(&gateway.origin, "eve").await;
    for page in ["connect", "disconnect"] {
        assert_eq!(eve.post(page, "server=shared").await.status(), 403);
    }
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    assert_eq!(ada.post("disconnect", "server=shared").await.status(), 303);
}

#[tokio::test]
async fn access_ends_with_the_right_the_user_or_the_session() {
    let sandbox = team("");
    let gateway = sandbox.http().await;
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    ada.read("audit").await;
    sandbox.configure(&config(&sandbox).replace("admin = true", ""));
    until_status(&ada, "audit", 403).await;
    sandbox.run(&["user", "remove", "ada"]).await;
    until_status(&ada, "access", 401).await;

    let bob = Browser::signed_in(&gateway.origin, "bob").await;
    bob.post("sign-out", "").await;
    assert_eq!(bob.get("access").await.status(), 401);
}

#[tokio::test]
async fn no_other_page_can_make_a_change() {
    let sandbox = team("[http]\nallowed_origins = ['https://app.test']");
    let gateway = sandbox.http().await;
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    for (name, value) in
        [("origin", "https://app.test"), ("sec-fetch-site", "same-site"), ("accept", "*/*")]
    {
        let request = ada.request("POST", "restart?server=p").header(name, value);
        assert_eq!(request.send().await.unwrap().status(), 403, "{name}");
    }
    assert_eq!(ada.get("restart?server=p").await.status(), 404);
    assert_eq!(ada.post("restart", "server=p").await.status(), 303);
}

#[tokio::test]
async fn a_switch_changes_one_tool_and_keeps_the_rest_of_the_file() {
    let sandbox = team("deny = ['pi*']");
    let (gateway, before) = (sandbox.http().await, config(&sandbox));
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    ada.read("tools").await;
    let switch = async |form| ada.post("switch", form).await.status();

    // Each of these would take other tools with it, or is no tool.
    for form in ["tool=p__pid&to=on", "tool=p__*", "tool=p__*&to=on&profile=few", "tool=p__new"] {
        assert_eq!(switch(form).await, 404, "{form}");
    }
    assert_eq!(switch("tool=p__echo&to=off&profile=few").await, 303);
    assert_contains(config(&sandbox), "# Kept\ndeny = [\"p__echo\"]");
    assert_eq!(switch("tool=p__echo&to=on&profile=few").await, 303);
    assert_eq!(config(&sandbox), before);
    assert_eq!(switch("tool=p__count&to=on&profile=few").await, 303);
    assert_contains(config(&sandbox), "'shared__*', \"p__count\"] # Kept");
}

#[tokio::test]
async fn pages_of_calls_leave_none_out_and_a_bad_filter_is_named() {
    let sandbox = team("");
    let gateway = sandbox.http().await;
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    for number in 0..52 {
        ada.post("tool?name=p__echo", &format!(r#"json={{"text":"call-{number}."}}"#)).await;
    }
    // An export waits for the index.
    assert_eq!(ada.read("calls.csv?tool=p__*").await.lines().count(), 53);
    let newest = ada.read("audit").await;
    let older =
        ada.read(&format!("audit?before={}", &newest.split_once("before=").unwrap().1[..24])).await;
    for number in 0..52 {
        let text = format!("call-{number}.");
        assert_eq!((newest.contains(&text), older.contains(&text)), (number >= 2, number < 2));
    }
    let refused = ada.get("audit?since=soon").await;
    assert_eq!(refused.status(), 400);
    assert_contains(refused.text().await.unwrap(), "since: write a time ago");
}

#[tokio::test]
async fn behind_a_proxy_cookies_are_secure_and_the_entry_has_the_public_address() {
    let sandbox = team("[http]\npublic_url = 'https://mcp.test/team'");
    let gateway = sandbox.http().await;
    let mut bob = Browser::at(&gateway.origin);
    let request = bob.request("POST", "sign-in").header("origin", "https://mcp.test");
    let response = request.body("token=+bob%0A").send().await.unwrap();
    assert_contains(response.headers()["set-cookie"].to_str().unwrap(), "; Secure");
    bob.keep_cookie(&response);
    let page = bob.read("access?host=codex&profile=few").await;
    assert_contains(&page, "https://mcp.test/team/mcp/few");
    assert!(!page.contains("=\"/"), "a link would miss the proxy's path");
}

/// Runs `mcpbay console`, and opens the link that it prints.
async fn run_console(sandbox: &Sandbox) -> (tokio::process::Child, Browser) {
    let mut command = sandbox.command(&["console", "--no-browser"]);
    let mut console = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(console.stdout.as_mut().unwrap()).lines();
    let link = lines.next_line().await.unwrap().unwrap();
    let (origin, page) = link.split_once("/console/").unwrap();
    let mut browser = Browser::at(origin);
    browser.keep_cookie(&browser.get(page).await);
    (console, browser)
}

#[tokio::test]
async fn the_console_command_serves_no_mcp_and_admits_its_operator_on_a_team() {
    let sandbox = team("");
    let (_console, browser) = run_console(&sandbox).await;
    assert_contains(browser.read("").await, "No host is attached.");
    assert_eq!(browser.post("../mcp", "{}").await.status(), 404);
}

#[tokio::test]
async fn the_console_shows_the_instances_of_hosts_and_its_end_leaves_them_alone() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let host = sandbox.stdio(LEGACY).await;
    let pid = host.ask("p__pid").await;
    let (mut console, browser) = run_console(&sandbox).await;
    let overview = browser.read("").await;
    assert_contains(&overview, &format!("<td>{pid}</td>"));
    assert_contains(&overview, &sandbox.path("logs").display().to_string());

    // The console ends while a call of its own waits for a cue that never comes.
    let trying = browser.request("POST", "tool?name=p__sleep").header("origin", &browser.origin);
    let trying = tokio::spawn(trying.body(r#"json={"until":"never"}"#).send());
    sandbox.until_received("p", "tools/call", 2).await;
    console.kill().await.unwrap();
    sandbox.until_received("p", "notifications/cancelled", 1).await;
    assert!(trying.await.unwrap().is_err());
    assert!(browser.request("GET", "").send().await.is_err());
    assert_eq!(host.ask("p__pid").await, pid);
    host.close().await;
    until_exited(pid.parse().unwrap()).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_member_is_told_that_a_server_has_failed_but_not_shown_its_stderr() {
    let server =
        "[servers.shared]\ncommand = 'sh'\nargs = ['-c', 'read _; echo my-diary >&2; exit 3']";
    let sandbox = team(server);
    let gateway = sandbox.http().await;
    let page = Browser::signed_in(&gateway.origin, "bob").await.read("tools").await;
    assert_contains(&page, "exit status: 3");
    assert!(!page.contains("my-diary"), "{page}");
}
