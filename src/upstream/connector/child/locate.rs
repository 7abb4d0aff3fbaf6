//! Finds a child's program. A desktop app starts the gateway with an almost empty `PATH`, so the
//! usual install folders are searched too.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;

/// The folders below the home folder in which installers put launchers.
const IN_HOME: &[&str] = &[
    ".local/bin",
    ".cargo/bin",
    ".bun/bin",
    ".deno/bin",
    ".volta/bin",
    ".asdf/shims",
    ".local/share/mise/shims",
    ".local/share/fnm/aliases/default/bin",
    "Library/Application Support/fnm/aliases/default/bin",
    "AppData/Roaming/npm",
    "AppData/Local/Microsoft/WinGet/Links",
    "scoop/shims",
];
/// Cherry Studio's own copies of launchers, which are searched last.
const CHERRY_STUDIO: &str = ".cherrystudio/bin";

#[cfg(unix)]
const SYSTEM_WIDE: &[&str] =
    &["/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin", "/usr/bin", "/bin"];
#[cfg(windows)]
const SYSTEM_WIDE: &[&str] = &[r"C:\Program Files\nodejs"];

pub(crate) struct Program {
    pub path: PathBuf,
    /// Arguments that go before the configured ones.
    pub leading_args: &'static [&'static str],
}

/// Returns `path`, followed by the usual install folders that exist. A relative folder in `path`
/// starts at `base`, or it would find a launcher's helpers in the project.
pub(crate) fn search_path(path: Option<&OsString>, base: &Path) -> OsString {
    let folders = path.into_iter().flat_map(env::split_paths);
    let mut folders: Vec<_> = folders.map(|folder| base.join(folder)).collect();
    for usual in usual_folders().into_iter().filter(|folder| folder.is_dir()) {
        if !folders.contains(&usual) {
            folders.push(usual);
        }
    }
    env::join_paths(folders).unwrap_or_else(|_| path.cloned().unwrap_or_default())
}

fn usual_folders() -> Vec<PathBuf> {
    let home = env::home_dir().unwrap_or_default();
    let in_home = IN_HOME.iter().map(|folder| home.join(folder)).chain(newest_nvm_node(&home));
    let all =
        in_home.chain(SYSTEM_WIDE.iter().map(PathBuf::from)).chain([home.join(CHERRY_STUDIO)]);
    all.filter(|folder| folder.is_absolute()).collect()
}

fn newest_nvm_node(home: &Path) -> Option<PathBuf> {
    let version = |entry: &fs::DirEntry| -> Vec<u32> {
        entry.file_name().to_string_lossy().split(['v', '.']).flat_map(str::parse).collect()
    };
    let versions = fs::read_dir(home.join(".nvm/versions/node")).ok()?;
    Some(versions.flatten().max_by_key(version)?.path().join("bin"))
}

/// Finds `command` on the search path. A command that contains a slash is instead looked up
/// relative to each of `bases`.
pub(crate) fn program(
    command: &str,
    search_path: &OsString,
    bases: &[&Path],
) -> anyhow::Result<Program> {
    let find = |name: &str, leading_args| {
        let find_in = |base| which::which_in(name, Some(search_path), base).ok();
        Some(Program { path: bases.iter().find_map(find_in)?, leading_args })
    };
    let found = find(command, &[]).or_else(|| match command {
        // Cherry Studio ships only `uv` and `bun`, and runs them in this way.
        "uvx" => find("uv", &["tool", "run"]),
        "npx" => find("bun", &["x"]),
        _ => None,
    });
    found.with_context(|| not_found(command, search_path, bases[0]))
}

fn not_found(command: &str, search_path: &OsString, base: &Path) -> String {
    let advice = match command {
        "uv" | "uvx" => "Install uv: https://docs.astral.sh/uv/getting-started/installation/",
        "node" | "npm" | "npx" => "Install Node.js: https://nodejs.org/",
        "bun" | "bunx" => "Install Bun: https://bun.sh/",
        "docker" => "Install Docker: https://docs.docker.com/get-started/get-docker/",
        _ if base.join(command).is_file() => {
            "A file of that name is there: make it executable, and start a relative path with ./"
        }
        _ if command.contains(' ') => {
            "`command` takes the program alone; its arguments go in `args`"
        }
        _ => "Install it, or give its full path in `command`",
    };
    let places = if command.contains(std::path::is_separator) {
        base.join(command).display().to_string()
    } else {
        let folders = env::split_paths(search_path).map(|folder| folder.display().to_string());
        folders.collect::<Vec<_>>().join(", ")
    };
    format!("the program `{command}` was not found. {advice}\n  Looked in: {places}")
}
