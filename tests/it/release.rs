//! All that release 0.1.0 stored still opens. `tests/release` has the files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    credentials::provider::{Grant, Provider},
    support::*,
};

/// A copy of one folder of `tests/release`, with the servers that its config names.
pub struct Released {
    pub sandbox: Sandbox,
    source: PathBuf,
    wiki: Provider,
}

impl Released {
    pub async fn copy(name: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release");
        let (mut sandbox, source) = (Sandbox::new(), root.join(name));
        copy_all(&source.join("state"), &sandbox.path("state"));
        copy_all(&source.join("gateway.toml"), &sandbox.path("gateway.toml"));
        copy_all(&root.join("p.json"), &sandbox.path("logs/p.json"));

        let (wiki, mut grant) = (Provider::start().await, Grant::default());
        grant.access = "the-releases-access-token".into();
        wiki.books().grants.push(grant);
        sandbox.env("WIKI_PROXY", wiki.origin());
        sandbox.env("PUPPET", example("puppet").to_str().unwrap());
        let script = sandbox.path("logs/p.json");
        sandbox.env("SCRIPT", script.to_str().unwrap());
        Self { sandbox, source, wiki }
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.source.join(name)).unwrap()
    }

    /// The log verifies, and has the rows that the release printed, also after a rebuild.
    pub async fn assert_log_is_whole(&self) {
        for _ in ["as it was", "rebuilt"] {
            assert_contains(self.sandbox.audit(&["verify"]).await, "Records: 45; segments: 6");
            self.assert_rows().await;
            self.sandbox.audit(&["rebuild"]).await;
        }
    }

    /// A row may have gained fields since the release.
    pub async fn assert_rows(&self) {
        for (file, query) in [
            ("calls.jsonl", &["--all"][..]),
            ("events.jsonl", &["--events", "--all"]),
            ("usage.jsonl", &["stats", "--by", "server"]),
        ] {
            let (then, now) = (self.file(file), self.sandbox.audited(query).await);
            assert_eq!(now.as_array().unwrap().len(), then.lines().count(), "{now:#}");
            for (then, now) in then.lines().zip(now.as_array().unwrap()) {
                for (field, value) in
                    serde_json::from_str::<Value>(then).unwrap().as_object().unwrap()
                {
                    assert_eq!(now[field], *value, "{field} of {then}");
                }
            }
        }
        assert_eq!(column(&self.sandbox.audited(&["--text", "报告"]).await, "tool"), ["p__sleep"]);
    }

    /// ann's token, secret, folder and login all work, and so do the approvals of `p`.
    pub async fn assert_credentials_work(&self) {
        let gateway = self.sandbox.http().await;
        let headers = vec![("authorization", format!("Bearer {}", self.file("token").trim()))];
        let ann = gateway.client(Options { headers, ..LEGACY.into() }).await;
        let env: Value = serde_json::from_str(&ann.ask("p__env").await).unwrap();
        assert_eq!(env["NOTES_KEY"], "ann's notes key");
        let notes = Path::new(env["NOTES_DIR"].as_str().unwrap()).join("notes.txt");
        assert_eq!(fs::read_to_string(notes).unwrap(), "What ann's server kept.\n");

        let mut tools = ann.tools().await;
        tools.retain(|tool| tool.starts_with("p__"));
        assert_eq!(tools, ["p__env", "p__raw", "p__fail", "p__sleep", "p__ask"]);
        let before = self.wiki.books().calls;
        let answer = ann.call("wiki__whoami", json!({})).await;
        assert_eq!(self.wiki.books().calls, before + 1, "{answer}");

        let own = self.sandbox.run(&["call", "p__env"]).await.stdout;
        assert_contains(own, "the operator's notes key");
    }
}

fn copy_all(from: &Path, to: &Path) {
    if !from.is_dir() {
        return fs::write(to, fs::read(from).unwrap()).unwrap();
    }
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy_all(&entry.path(), &to.join(entry.file_name()));
    }
}

#[tokio::test]
async fn its_state_folder_opens_whole() {
    let released = Released::copy("sqlite").await;
    released.assert_log_is_whole().await;
    released.assert_credentials_work().await;
    released.sandbox.audit(&["verify"]).await;
}
