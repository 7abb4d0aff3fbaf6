//! The commands that set up a gateway: `import`, `install`, `add`, `remove` and `check`.

mod edits;
mod import;
mod install;
mod samples;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::Sandbox;

fn write(sandbox: &Sandbox, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = sandbox.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&read(sandbox, name)).unwrap()
}

fn servers(sandbox: &Sandbox) -> Value {
    toml::from_str::<Value>(&read(sandbox, "gateway.toml")).unwrap()["servers"].take()
}

/// Runs a command that must succeed, and returns all that it printed.
async fn ok(sandbox: &Sandbox, args: &[&str]) -> String {
    let ran = sandbox.run(args).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    ran.stdout + &ran.stderr
}

/// Runs a command that must fail and leave the config alone, and returns its message.
async fn refused(sandbox: &Sandbox, args: &[&str]) -> String {
    let before = read(sandbox, "gateway.toml");
    let ran = sandbox.run(args).await;
    assert_eq!(ran.code, Some(1), "{}", ran.stderr);
    assert_eq!(read(sandbox, "gateway.toml"), before);
    ran.stderr
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host-configs").join(name)
}

/// Where desktop apps keep their settings, in the sandbox.
#[cfg(unix)]
const APPS: &str =
    if cfg!(target_os = "macos") { "home/Library/Application Support" } else { "home/.config" };

#[cfg(unix)]
fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    std::os::unix::fs::MetadataExt::mode(&fs::metadata(sandbox.path(name)).unwrap()) & 0o777
}
