//! The platform's config and state folders, and helpers for paths.

use std::{
    env, fs, io,
    path::{Path, PathBuf, is_separator},
    sync::Arc,
};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const NAME: &str = env!("CARGO_PKG_NAME");

pub(crate) fn config_dir() -> io::Result<PathBuf> {
    let platform = platform()?;
    // On macOS the config folder is for property lists, which nobody edits by hand.
    Ok(if cfg!(target_os = "macos") { platform.data_dir() } else { platform.config_dir() }
        .join(NAME))
}

pub(crate) fn state_dir() -> io::Result<PathBuf> {
    if let Some(dir) = env::var_os("MCPBAY_STATE_DIR").filter(|dir| !dir.is_empty()) {
        return absolute(dir.as_ref());
    }
    let platform = platform()?;
    // Windows calls its local folder the cache; the data folder there roams between machines.
    let data = if cfg!(windows) { platform.cache_dir() } else { platform.data_dir() };
    Ok(platform.state_dir().map_or(data.join(NAME).join("state"), |state| state.join(NAME)))
}

/// Makes a path from the user absolute, and expands a leading `~`. Hosts and Windows shells do not
/// expand it.
pub(crate) fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path.to_str().map_or(path.to_owned(), |text| expand_home(text).into()))
}

/// Resolves the links in an absolute path, as far as the path exists.
pub(crate) fn resolve_links(path: &Path) -> PathBuf {
    let resolve =
        |start: &Path| Some(dunce::canonicalize(start).ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).as_deref().unwrap_or(path).components().collect()
}

/// Expands a leading `~`, as the shell would have.
pub(crate) fn expand_home(path: &str) -> String {
    let rest = path.strip_prefix('~').filter(|it| it.is_empty() || it.starts_with(is_separator));
    match (rest, env::home_dir()) {
        (Some(rest), Some(home)) => format!("{}{rest}", home.display()),
        _ => path.to_owned(),
    }
}

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Notifies `changed` when something in these folders changes, until the watcher is dropped.
pub(crate) fn watch(
    folders: &[PathBuf],
    changed: Arc<Notify>,
) -> notify::Result<RecommendedWatcher> {
    let settings = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |_| changed.notify_one(), settings)?;
    folders.iter().try_for_each(|folder| watcher.watch(folder, RecursiveMode::NonRecursive))?;
    Ok(watcher)
}

fn platform() -> io::Result<impl BaseStrategy> {
    choose_native_strategy().map_err(io::Error::other)
}
