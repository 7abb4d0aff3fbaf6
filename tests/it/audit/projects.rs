//! The host and the project of a call: how they are shown, and the filters for them.

use std::path::Path;

use super::*;
use crate::{console::Browser, release::Released};

/// Makes one call from the host `test` in `folder`.
async fn call_from(sandbox: &Sandbox, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let mut command = sandbox.command(&["serve"]);
    command.current_dir(folder);
    let client = Client::stdio(command, LEGACY.into()).await;
    client.ask("p__count").await;
    client.close().await;
}

/// Returns the names and the numbers of calls that `audit stats ARGS` prints.
async fn usage(sandbox: &Sandbox, args: &[&str]) -> Vec<(String, u64)> {
    let rows = sandbox.audited(&[&["stats"], args].concat()).await;
    let pair = |row: &Value| (row["name"].as_str().unwrap().into(), row["calls"].as_u64().unwrap());
    rows.as_array().unwrap().iter().map(pair).collect()
}

impl Sandbox {
    /// Calls from a host in three projects and from a command, and checks each filter.
    pub async fn assert_hosts_and_projects_are_found(&self) {
        for folder in ["logs/app", "logs/app/web", "logs/app2"] {
            call_from(self, &self.path(folder)).await;
        }
        self.run(&["call", "p__count"]).await;
        fs::remove_dir(self.path("logs/app/web")).unwrap();
        let app = self.path("logs").join("app").display().to_string();
        for (flags, count) in [
            (&["--host", "test"][..], 3),
            (&["--host", "tes"], 0),
            (&["--project", "."], 4),
            (&["--project", "/"], 4),
            (&["--project", &app], 2),
            (&["--project", "app/"], 2),
            (&["--project", "../logs/app/web"], 1),
            (&["--project", "ap_"], 0),
            (&["--project", ".", "--host", "mcpbay", "--server", "p", "--outcome", "ok"], 1),
        ] {
            assert_eq!(column(&self.audited(flags).await, "id").len(), count, "{flags:?}");
        }
        assert_eq!(
            usage(self, &["--by", "host"]).await,
            [("test".into(), 3), ("mcpbay".into(), 1)]
        );
        assert_eq!(usage(self, &["--by", "host", "--project", "app"]).await, [("test".into(), 2)]);
        let projects = usage(self, &["--by", "project"]).await;
        assert_eq!((projects.len(), &projects[1]), (4, &(app, 1)));
    }
}

#[tokio::test]
async fn calls_are_selected_and_summed_by_host_and_project() {
    let sandbox = sandbox("");
    sandbox.assert_hosts_and_projects_are_found().await;
    sandbox.audit(&["verify"]).await;
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(sandbox.path("logs/app"), sandbox.path("logs/link")).unwrap();
        assert_eq!(column(&sandbox.audited(&["--project", "link/web"]).await, "id").len(), 1);
    }
    assert_contains(sandbox.exits_with(2, &["audit", "--project", ""]).await, "--project");
    assert_contains(sandbox.exits_with(2, &["audit", "--events", "--host", "a"]).await, "--host");
}

#[tokio::test]
async fn the_table_gains_a_project_column_when_a_row_has_one() {
    let sandbox = sandbox("");
    let gateway = sandbox.http().await;
    let client = gateway.client(LEGACY).await;
    // The table prints a thousand rows at a time.
    for _ in 0..1000 {
        client.ask("p__count").await;
    }
    call_from(&sandbox, &sandbox.path("app")).await;
    let table = sandbox.audit(&["--all"]).await;
    let words = |line: &str| line.split_whitespace().take(5).collect::<Vec<_>>().join(" ");
    let headers: Vec<_> = table.lines().filter(|it| it.starts_with("TIME")).map(words).collect();
    assert_eq!(headers, ["TIME USER HOST TOOL OUTCOME", "TIME USER HOST PROJECT TOOL"]);
    assert_contains(table.lines().last().unwrap(), "app  p__count");

    let project = sandbox.path("app").display().to_string();
    let calls = sandbox.audited(&["--limit", "2"]).await;
    assert_eq!([&calls[0]["project"], &calls[1]["project"]], [&Value::Null, &json!(project)]);
    let csv = sandbox.audit(&["--limit", "1", "--csv"]).await;
    assert!(csv.contains(",result,project\n") && csv.ends_with(&format!(",{project}\n")), "{csv}");
}

#[cfg(target_os = "linux")] // Other systems refuse such names.
#[tokio::test]
async fn an_odd_path_stays_text_and_can_be_found() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let sandbox = sandbox("");
    let odd = sandbox.path("logs").join(OsStr::from_bytes(b"\xff\x1b[2J\n'%$1"));
    let long = (0..8).fold(sandbox.path("logs"), |path, _| path.join("项".repeat(80)));
    for folder in [&odd, &long] {
        call_from(&sandbox, folder).await;
        let mut command = sandbox.command(&["audit", "--json", "--project"]);
        let found = command.arg(folder).output().await.unwrap().stdout;
        let call: Value = serde_json::from_slice(&found).unwrap();
        let project = call["project"].as_str().unwrap();
        assert!(project.len() <= 515);
        assert!(folder.to_string_lossy().starts_with(project.trim_end_matches('…')));
    }
    for flags in [&["--project", "."][..], &["--csv"], &["stats", "--by", "project"]] {
        let output = sandbox.audit(flags).await;
        assert!(!output.contains('\u{1b}') && output.lines().count() == 3, "{output}");
    }
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
async fn the_console_shows_and_filters_them() {
    let sandbox =
        sandbox(&format!("[users.ada]\ntoken_sha256 = '{}'\nadmin = true", token_hash("ada")));
    for folder in ["home/a&b", "home/other"] {
        call_from(&sandbox, &sandbox.path(folder)).await;
    }
    let gateway = sandbox.http().await;
    let ada = Browser::signed_in(&gateway.origin, "ada").await;
    for (query, calls) in [("project=~", 2), ("project=~/a%26b/&host=test", 1), ("host=zed", 0)] {
        let export = ada.read(&format!("calls.csv?{query}")).await;
        assert_eq!(export.lines().count(), 1 + calls, "{query}");
    }
    for page in ["audit?project=~/a%26b", "usage?by=project&project=~/a%26b"] {
        let page = ada.read(page).await;
        assert!(page.contains("a&amp;b</span>") && !page.contains("other</span>"), "{page}");
    }
    assert_contains(ada.read("usage?by=host").await, "audit?host=test");
    let refused = ada.get("audit?project=app").await;
    assert_eq!(refused.status(), 400);
    assert_contains(refused.text().await.unwrap(), "full path");
}

#[tokio::test]
async fn calls_that_the_first_release_indexed_are_summed_too() {
    let released = Released::copy("sqlite").await;
    let sandbox = &released.sandbox;
    sandbox.run(&["call", "p__env"]).await;
    let calls = released.file("calls.jsonl").lines().count() as u64;
    for _ in ["migrated", "rebuilt"] {
        let hosts = usage(sandbox, &["--by", "host"]).await;
        assert_eq!(hosts.iter().map(|(_, calls)| calls).sum::<u64>(), calls + 1);
        let logs = sandbox.path("logs").display().to_string();
        assert_eq!(usage(sandbox, &["--by", "project"]).await, [(String::new(), calls), (logs, 1)]);
        sandbox.audit(&["rebuild"]).await;
    }
}
