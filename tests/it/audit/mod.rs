//! No call without a record.

#[cfg(target_os = "linux")] // It sets the date through LD_PRELOAD.
mod clock;
mod damage;
#[cfg(target_os = "linux")] // It mounts in a user namespace.
mod disk;
mod durability;
mod floods;
mod keys;
mod projects;
mod queries;
mod records;
mod tampering;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::support::*;

impl Sandbox {
    /// What `mcpbay audit ARGS` prints. It must succeed.
    pub async fn audit(&self, args: &[&str]) -> String {
        let ran = self.run(&[&["audit"], args].concat()).await;
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// The rows of `mcpbay audit ARGS --json`, as an array.
    pub async fn audited(&self, args: &[&str]) -> Value {
        let lines = self.audit(&[args, &["--json"]].concat()).await;
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    }

    /// What `mcpbay ARGS` prints on stdout and stderr. It must end with this `code`.
    pub async fn exits_with(&self, code: i32, args: &[&str]) -> String {
        let ran = self.run(args).await;
        assert_eq!(ran.code, Some(code), "{args:?}: {}{}", ran.stdout, ran.stderr);
        ran.stdout + &ran.stderr
    }

    /// Earliest day first.
    pub fn segments(&self) -> Vec<PathBuf> {
        let mut files = files_under(self.path("state/audit"));
        files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort();
        files
    }
}

fn sandbox(rest: &str) -> Sandbox {
    Sandbox::with_puppet(json!({ "prompts": ["greet"], "resources": ["memo:a"] }), rest)
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Arguments that make `p__raw` answer with a tool error.
fn tool_error(text: &str) -> Value {
    let result = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    json!({ "result": result.to_string() })
}
