//! Changing `gateway.toml` for its owner, who wrote it by hand and wants it to stay that way.

use std::{fs, io::Write};

use anyhow::Context;
use tempfile::NamedTempFile;
use toml_edit::DocumentMut;

use super::{Config, Location, Source, paths};

const BOM: &str = "\u{feff}";

/// A change that has been checked and not yet saved. Until it drops, no other edit can begin.
pub struct Edit {
    pub before: Source,
    pub after: Config,
    _lock: fs::File,
}

impl Location {
    /// Comments, order and line endings are kept. A file that is not there yet counts as empty.
    pub fn edit(
        &self,
        change: impl FnOnce(&mut DocumentMut) -> anyhow::Result<()>,
    ) -> anyhow::Result<Edit> {
        // The file itself is replaced, so it cannot carry the lock.
        let state = paths::state_dir()?;
        paths::create_private_dir(&state)?;
        let lock = fs::File::create(state.join("config.lock"))?;
        lock.lock()?;

        let before = Self { is_default: true, ..self.clone() }.read()?;
        let environment = |name: &str| std::env::var(name).ok();
        let mut document: DocumentMut = match before.text.parse() {
            Ok(document) => document,
            Err(error) => {
                return Err(Config::parse(before, &environment)
                    .err()
                    .map_or(error.into(), Into::into));
            }
        };
        change(&mut document)?;

        let mut text = document.to_string().trim_start_matches(BOM).to_owned();
        if before.text.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if before.text.starts_with(BOM) {
            text.insert_str(0, BOM);
        }
        let after = Config::parse(Source { path: self.path.clone(), text }, &environment)?;
        Ok(Edit { before, after, _lock: lock })
    }
}

impl Edit {
    pub fn changes_anything(&self) -> bool {
        self.before != self.after.source
    }

    /// Replaces the file in one step. A new file, or one that gains a secret, is its owner's alone.
    pub fn save(self) -> anyhow::Result<Config> {
        let Source { path, text } = &self.after.source;
        let write = || {
            // Through a link, to leave the link in place.
            let path = fs::canonicalize(path).unwrap_or(path.clone());
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            let is_new =
                |secret: &String| text.contains(secret) && !self.before.text.contains(secret);
            if let Ok(old) = fs::metadata(&path) {
                // An administrator's edit must leave it readable to the service's account.
                #[cfg(unix)]
                let _ = {
                    use std::os::unix::fs::{MetadataExt, fchown};
                    fchown(file.as_file(), Some(old.uid()), Some(old.gid()))
                };
                if !self.after.secrets.iter().any(is_new) {
                    file.as_file().set_permissions(old.permissions())?;
                }
            }
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(path)?)
        };
        if self.changes_anything() {
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(self.after)
    }
}
