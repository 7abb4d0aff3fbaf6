//! Tests of finding a child's program.

use std::{env::consts::EXE_SUFFIX, fs, path::Path};

use super::locate;

/// Looks for `command` on a search path of one folder, which holds only the `installed` programs.
/// Returns the program's name and its leading arguments.
fn find(command: &str, installed: &[&str]) -> anyhow::Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    for name in installed {
        let path = folder.path().join(format!("{name}{EXE_SUFFIX}"));
        fs::write(&path, "")?;
        #[cfg(unix)]
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    let program = locate::program(command, &folder.path().into(), &[Path::new(".")])?;
    let name = program.path.file_stem().unwrap().to_str().unwrap();
    Ok([name].iter().chain(program.leading_args).map(ToString::to_string).collect())
}

#[test]
fn uvx_falls_back_to_uv_and_npx_to_bun() {
    assert_eq!(find("uvx", &["uv", "bun"]).unwrap(), ["uv", "tool", "run"]);
    assert_eq!(find("npx", &["uv", "bun"]).unwrap(), ["bun", "x"]);
}

#[test]
fn an_installed_launcher_is_preferred_to_its_fallback() {
    assert_eq!(find("uvx", &["uv", "uvx"]).unwrap(), ["uvx"]);
    assert_eq!(find("npx", &["bun", "npx"]).unwrap(), ["npx"]);
}

#[test]
fn a_missing_launcher_comes_with_advice_on_installing_it() {
    let error = find("npx", &["uv"]).unwrap_err().to_string();
    assert!(error.starts_with("the program `npx` was not found. Install Node.js"), "{error}");
}
