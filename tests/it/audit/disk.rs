//! A disk that is full or read-only.

use std::{env, io::Write, path::Path, process::Command};

use super::*;

const IS_INSIDE: &str = "MCPBAY_TEST_HAS_OWN_MOUNTS";

/// Runs the calling test again in a namespace where it may mount, and returns true only there.
/// That takes no root, but some systems forbid it, and then the test is skipped.
fn has_own_mounts() -> bool {
    if env::var_os(IS_INSIDE).is_some() {
        return true;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]).env(IS_INSIDE, "1");
        command
    };
    let probe = unshare().args(["mount", "-t", "tmpfs", "tmpfs"]).arg(env::temp_dir()).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        println!("skipped: this system allows no mounts in a user namespace");
        return false;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let ran = unshare().arg(env::current_exe().unwrap()).args(["--exact", &test]).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    false
}

/// A small disk with the state folder and the config on it, for the users `ann` and `bob`.
struct Disk {
    sandbox: Sandbox,
    tokens: [String; 2],
}

impl Disk {
    async fn of(size: &str) -> Self {
        let mut sandbox = sandbox("");
        fs::create_dir(sandbox.path("state")).unwrap();
        mount(&["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"], &sandbox.path("state"));
        let config = sandbox.path("state/gateway.toml");
        fs::copy(sandbox.path("gateway.toml"), &config).unwrap();
        sandbox.env("MCPBAY_CONFIG", config.to_str().unwrap());
        let add = async |name| sandbox.run(&["user", "add", name]).await.stdout;
        let tokens = [add("ann").await, add("bob").await];
        Self { sandbox, tokens }
    }

    fn fill(&self) {
        let mut ballast = fs::File::create(self.sandbox.path("state/ballast")).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.sandbox.path("state")).status();
    }
}

fn mount(args: &[&str], at: &Path) {
    assert!(Command::new("mount").args(args).arg(at).status().unwrap().success());
}

fn bearer(token: &str) -> Options {
    Options {
        headers: vec![("authorization", format!("Bearer {}", token.trim()))],
        ..MODERN.into()
    }
}

async fn status(url: String, token: &str) -> u16 {
    let request = Client::plain_http().get(url).bearer_auth(token.trim());
    request.send().await.unwrap().status().as_u16()
}

/// Rotates ann's token and removes bob, and waits until the gateway refuses both old tokens.
async fn assert_revokes(disk: &Disk, url: String) {
    let rotated = disk.sandbox.run(&["user", "rotate", "ann"]).await;
    assert_contains(rotated.stderr, "not in the audit log");
    disk.sandbox.exits_with(0, &["user", "remove", "bob"]).await;
    for token in &disk.tokens {
        let is_refused = async || (status(url.clone(), token).await == 401).then_some(());
        eventually("an old token was refused", is_refused).await;
    }
    assert_ne!(status(url, &rotated.stdout).await, 401);
}

#[tokio::test]
async fn on_a_full_disk_the_gateway_is_not_ready_and_users_can_be_revoked() {
    if !has_own_mounts() {
        return;
    }
    let disk = Disk::of("4m").await;
    let gateway = disk.sandbox.http().await;
    let files = files_under(disk.sandbox.path("state"));
    assert_eq!(status(gateway.url("/readyz"), "").await, 200);
    assert_eq!(files_under(disk.sandbox.path("state")), files);
    disk.fill();
    assert_eq!(status(gateway.url("/readyz"), "").await, 503);
    assert_contains(disk.sandbox.exits_with(1, &["audit"]).await, "is full; free some space");
    assert_revokes(&disk, gateway.url("/mcp")).await;

    fs::remove_file(disk.sandbox.path("state/ballast")).unwrap();
    let is_ready = async || (status(gateway.url("/readyz"), "").await == 200).then_some(());
    eventually("it was ready again", is_ready).await;
}

#[tokio::test]
async fn on_a_read_only_disk_the_gateway_is_not_ready_and_users_can_be_revoked() {
    if !has_own_mounts() {
        return;
    }
    let mut disk = Disk::of("4m").await;
    let config = disk.sandbox.path("gateway.toml");
    fs::copy(disk.sandbox.path("state/gateway.toml"), &config).unwrap();
    disk.sandbox.env("MCPBAY_CONFIG", config.to_str().unwrap());
    mount(&["-o", "remount,bind,ro"], &disk.sandbox.path("state"));
    let gateway = disk.sandbox.http().await;
    assert_eq!(status(gateway.url("/readyz"), "").await, 503);
    assert_revokes(&disk, gateway.url("/mcp")).await;
    disk.sandbox.audit(&["verify"]).await;
}

#[tokio::test]
async fn as_the_disk_fills_the_heavy_writer_is_refused_and_others_go_on() {
    if !has_own_mounts() {
        return;
    }
    let disk = Disk::of("8m").await;
    let (sandbox, gateway) = (&disk.sandbox, disk.sandbox.http().await);
    let ann = gateway.client(bearer(&disk.tokens[0])).await;
    let mut permitted = 0;
    let refusal = loop {
        let response = ann.call("p__count", json!({ "text": "many words ".repeat(400) })).await;
        if response["result"]["content"].is_null() || response["result"]["isError"] == true {
            break response;
        }
        permitted += 1;
    };
    assert_contains(refusal, "Not sent. The gateway's disk is getting full");
    assert_eq!(sandbox.received("p", "tools/call").len(), permitted);

    assert_eq!(sandbox.audited(&["stats", "--by", "user"]).await[0]["calls"], permitted);
    assert_eq!(gateway.client(bearer(&disk.tokens[1])).await.ask("p__count").await, "1");
    assert_eq!(status(gateway.url("/readyz"), "").await, 200);
    eventually("the refusal was on record", async || {
        sandbox
            .audit(&["--events", "--user", "ann"])
            .await
            .contains("disk_share_used")
            .then_some(())
    })
    .await;
}
