//! Builds the command with which a host starts the gateway on this machine. The command must keep
//! working after an upgrade.

use std::{
    cell::RefCell,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use indexmap::IndexSet;
use tempfile::NamedTempFile;

use super::{EntryTransport, Variable};
use crate::{
    config::{Config, Location, paths},
    environment::{self, inherited},
};

/// Parts of the names of variables that downloads may need, such as proxy settings. Some hosts pass
/// on only a few variables, and not these.
const NETWORK: [&str; 5] = ["PROXY", "CERT", "CA_BUNDLE", "INDEX", "REGISTRY"];

impl Variable {
    pub(crate) fn from_environment(name: String) -> Self {
        Self { value: env::var(&name).ok(), name }
    }
}

impl EntryTransport {
    pub(crate) fn local(location: &Location, profile: Option<&str>) -> anyhow::Result<Self> {
        let text = |path: &Path| {
            let text = dunce::simplified(path).to_str().map(str::to_owned);
            text.with_context(|| format!("the path {} is not Unicode", path.display()))
        };
        let mut args = vec!["serve".to_owned()];
        // `--config` fails if the file does not exist.
        if location.path.exists() {
            args.extend(["--config".to_owned(), text(&location.path)?]);
        }
        args.extend(profile.into_iter().flat_map(|name| ["--profile".into(), name.into()]));

        // The host's gateway and the commands must share the cache, the secrets and the audit log.
        let mut env = Vec::new();
        if ["MCPBAY_STATE_DIR", "XDG_STATE_HOME"].iter().any(|name| env::var_os(name).is_some()) {
            env.push(("MCPBAY_STATE_DIR".into(), text(&paths::state_dir()?)?));
        }
        let variables = variables(location)?.into_iter().map(Variable::from_environment).collect();
        Ok(Self::Stdio { command: text(&stable_program_path()?)?, args, env, variables })
    }
}

/// Returns the names of the environment variables that the host must pass on to the gateway.
fn variables(location: &Location) -> anyhow::Result<IndexSet<String>> {
    let names = RefCell::new(IndexSet::new());
    let config = Config::parse(location.read()?, &|name| {
        names.borrow_mut().insert(name.to_owned());
        env::var(name).ok().or(Some(String::new()))
    })?;
    let (mut names, usual) = (names.into_inner(), inherited(&environment::current(), &[]));
    for child in config.servers.iter().filter_map(|server| server.backend.child()) {
        names.extend(child.inherit_env.iter().filter(|it| !it.contains(['*', '?'])).cloned());
        // `*` is skipped, because it would put this terminal's whole environment into the entry.
        let patterns: Vec<_> = child.inherit_env.iter().filter(|it| *it != "*").cloned().collect();
        names.extend(
            inherited(&environment::current(), &patterns)
                .into_keys()
                .filter(|it| !usual.contains_key(it)),
        );
    }
    let is_network = |name: &String| NETWORK.iter().any(|part| name.to_uppercase().contains(part));
    names.extend(usual.into_keys().filter(is_network));
    // The host's gateway needs the same master key to decrypt the stored secrets.
    names.extend(Some("MCPBAY_KEY".to_owned()).filter(|name| env::var_os(name).is_some()));
    Ok(names)
}

/// Returns a path to this program that stays valid after an upgrade or a cache cleanup.
fn stable_program_path() -> anyhow::Result<PathBuf> {
    let program = fs::canonicalize(env::current_exe()?)?;
    if is_in_uv_cache(&program) {
        return copy_to_state_dir(&program);
    }
    // A package manager's link stays where it is when the version changes.
    let is_link = |found: &PathBuf| {
        found.is_absolute() && fs::canonicalize(found).is_ok_and(|it| it == program)
    };
    Ok(which::which(env!("CARGO_PKG_NAME")).ok().filter(is_link).unwrap_or(program))
}

/// Whether the program is in the cache of `uv`. `uvx` runs programs from folders such as
/// `archive-v0`, which `uv cache clean` deletes.
fn is_in_uv_cache(program: &Path) -> bool {
    let mut folders = program.iter().filter_map(|folder| folder.to_str()?.rsplit_once("-v"));
    folders.any(|(bucket, version)| {
        matches!(bucket, "archive" | "environments" | "builds") && version.parse::<u8>().is_ok()
    })
}

/// Copies the program into the state folder, and returns the path of the copy.
fn copy_to_state_dir(program: &Path) -> anyhow::Result<PathBuf> {
    let folder = paths::state_dir()?.join("bin");
    let copy = folder.join(program.file_name().unwrap_or_default());
    let write = || {
        // Windows cannot replace a program that is running.
        if fs::read(&copy).ok() != Some(fs::read(program)?) {
            paths::create_private_dir(&folder)?;
            let new = NamedTempFile::new_in(&folder)?.into_temp_path();
            fs::copy(program, &new)?;
            new.persist(&copy)?;
        }
        anyhow::Ok(())
    };
    write()
        .with_context(|| format!("cannot write {}; quit the hosts that run it", copy.display()))?;
    Ok(copy)
}
