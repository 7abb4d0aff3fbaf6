//! Edits to `gateway.toml` that keep its comments and layout, because people write it by hand.

pub(crate) mod document;
pub(crate) mod switch;
pub(crate) mod users;

use std::{
    fs,
    io::{self, ErrorKind, Seek, Write},
    path::Path,
};

use anyhow::Context;
use tempfile::NamedTempFile;
use toml_edit::DocumentMut;

use super::{Config, Location, Problems, Source, UNSET_VALUE, paths};

const BOM: &str = "\u{feff}";

/// A validated change to the config that is not saved yet. No other edit can begin until this one
/// is dropped.
pub struct Edit {
    pub before: Source,
    pub after: Config,
    /// The secrets in `after`, including those of servers that have an unset variable here.
    pub secrets: Vec<String>,
    /// Whether to make the file readable only by its owner. An edit that adds a secret sets this.
    pub is_private: bool,
    _lock: Option<fs::File>,
}

impl Location {
    /// Applies `change` to the file's text and validates the result, without saving it.
    ///
    /// Comments, order and line endings are kept. A missing file counts as empty.
    pub fn edit(
        &self,
        change: impl FnOnce(&mut DocumentMut) -> anyhow::Result<()>,
    ) -> anyhow::Result<Edit> {
        let lock = lock_edits()?;
        let before = Self { is_default: true, ..self.clone() }.read()?;
        let environment = |name: &str| std::env::var(name).ok();
        let mut document: DocumentMut = match before.text.parse() {
            Ok(document) => document,
            Err(error) => {
                // The config parser reports the same mistake with its line and a fix.
                Config::parse(before, &environment)?;
                return Err(error.into());
            }
        };
        change(&mut document)?;

        let mut text = document.to_string();
        // A running gateway does not reload an empty file.
        if text.trim().is_empty() && !before.text.trim().is_empty() {
            text = "# There are no servers. Add one with `mcpbay add`.\n".into();
        }
        let text = in_style_of(&before.text, &text);
        let after = Config::parse(Source { path: self.path.clone(), text }, &environment)?;
        let is_new =
            |secret: &String| after.source.text.contains(secret) && !before.text.contains(secret);
        let mut secrets = after.source.parse_allowing_unset()?.secrets;
        secrets.extend(after.secrets.iter().cloned());
        let is_private = secrets.iter().any(is_new);
        Ok(Edit { before, after, secrets, is_private, _lock: lock })
    }
}

/// Takes the lock that lets only one edit run at a time.
///
/// The lock is on a file in the state folder, because saving replaces the config file. If the lock
/// file cannot be created, the edit runs without a lock: it must be possible to revoke a user even
/// on a full or read-only disk.
fn lock_edits() -> io::Result<Option<fs::File>> {
    let state = paths::state_dir()?;
    let path = state.join("config.lock");
    let created = paths::create_private_dir(&state).and_then(|()| fs::File::create(&path));
    let lock = created.or_else(|_| fs::File::open(&path)).ok();
    lock.map(|lock| lock.lock().map(|()| lock)).transpose()
}

impl Source {
    /// Parses the config with a placeholder for each unset variable. A normal parse leaves out the
    /// launch settings and the secrets of a server that has such a variable.
    pub fn parse_allowing_unset(&self) -> Result<Config, Problems> {
        Config::parse(self.clone(), &|name| std::env::var(name).ok().or(Some(UNSET_VALUE.into())))
    }
}

impl Edit {
    pub fn changes_anything(&self) -> bool {
        self.before != self.after.source
    }

    pub fn save(self) -> anyhow::Result<Config> {
        let Source { path, text } = &self.after.source;
        let is_disk_full = |error: &anyhow::Error| {
            let kind = error.downcast_ref().map(io::Error::kind);
            matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
        };
        if self.changes_anything() {
            match replace_file(path, text, self.is_private) {
                Err(error) if is_disk_full(&error) && !self.is_private => {
                    overwrite_file(path, text).map_err(|_| error)?;
                }
                replaced => replaced?,
            }
        }
        Ok(self.after)
    }
}

/// Overwrites the file in place. This is the fallback when the disk has no room for a second copy.
///
/// The text is padded to the old length and the file to the new one. So the file is a complete
/// config after each step, and a step that fails on a full disk has changed no setting.
fn overwrite_file(path: &Path, text: &str) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    let old_length = file.seek(io::SeekFrom::End(0))? as usize;
    file.write_all(&vec![b'\n'; text.len().saturating_sub(old_length)])?;
    let mut padded = text.as_bytes().to_vec();
    padded.resize(old_length.max(text.len()), b'\n');
    file.rewind()?;
    file.write_all(&padded)?;
    file.sync_all()?;
    file.set_len(text.len() as u64)
}

/// Replaces a file atomically. If the file is new or `is_private` is set, only its owner can read
/// it.
pub(crate) fn replace_file(path: &Path, text: &str, is_private: bool) -> anyhow::Result<()> {
    let write = || {
        // Resolve a symbolic link, so that its target is replaced and the link stays.
        let path = fs::canonicalize(path).unwrap_or(path.to_owned());
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        if let Ok(old) = fs::metadata(&path) {
            // Keep the owner, so that the service's account can still read the file after an
            // administrator has edited it.
            #[cfg(unix)]
            let _ = {
                use std::os::unix::fs::{MetadataExt, fchown};
                fchown(file.as_file(), Some(old.uid()), Some(old.gid()))
            };
            if !is_private {
                file.as_file().set_permissions(old.permissions())?;
            }
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Returns `text` with the line endings and the byte order mark of `original`.
pub(crate) fn in_style_of(original: &str, text: &str) -> String {
    let mark = if original.starts_with(BOM) { BOM } else { "" };
    let text = format!("{mark}{}", text.trim_start_matches(BOM));
    if original.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
}
