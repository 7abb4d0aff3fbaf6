//! Finds the config file and loads it.

use std::{fs, io, path::PathBuf};

use super::{Config, Problem, Problems, Source, Store, paths};

/// The location of the config file.
#[derive(Clone, Debug)]
pub struct Location {
    pub path: PathBuf,
    /// Whether this is the default path. Unlike a file that the user named, it may be missing.
    pub is_default: bool,
}

impl Location {
    /// Uses the `named` file, or else the one in the platform's config folder. The working folder
    /// is never searched, because hosts start the gateway inside untrusted checkouts.
    pub fn find(named: Option<PathBuf>) -> io::Result<Self> {
        Ok(match named {
            Some(path) => Self { path: paths::absolute(&path)?, is_default: false },
            None => Self { path: paths::config_dir()?.join("gateway.toml"), is_default: true },
        })
    }

    pub fn read(&self) -> Result<Source, Problems> {
        let text = fs::read_to_string(&self.path).or_else(|error| {
            let why = match error.kind() {
                io::ErrorKind::NotFound if self.is_default => return Ok(String::new()),
                io::ErrorKind::InvalidData => "it is not UTF-8; save it as UTF-8".to_owned(),
                _ => error.to_string(),
            };
            Err(Problems(vec![Problem::in_file(&self.path, why)]))
        })?;
        Ok(Source { path: self.path.clone(), text })
    }

    /// Reads and parses the file. See `Source::parse_for`.
    pub fn load_for(&self, profile: Option<&str>) -> Result<Config, Problems> {
        self.read()?.parse_for(profile)
    }

    /// Loads only the `[store]` setting, so that the audit log can be read while the config is
    /// invalid. It fails only if the invalid file may name a store, which would then hold the log.
    pub fn load_store(&self) -> Result<Option<Store>, Problems> {
        let names_store = |line: &str| {
            line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#').starts_with("store")
        };
        match self.load() {
            Err(_) if !self.read()?.text.lines().any(names_store) => Ok(None),
            loaded => loaded.map(|config| config.store),
        }
    }

    pub fn load(&self) -> Result<Config, Problems> {
        self.load_for(None)
    }
}
