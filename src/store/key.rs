//! The master key, from which every other key is derived, and the file that records which key a
//! state folder uses.

use std::{
    env, fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{if_found, sync_folder, unusable};

const KEY_VARIABLE: &str = "MCPBAY_KEY";
const KEY_FILE: &str = "key";
const ID_FILE: &str = "key.id";
const MIN_LENGTH: usize = 32;

/// The master key. `Display` shows where it came from, and never the key itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct MasterKey {
    text: String,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Clone, Default, PartialEq)]
enum Origin {
    Variable,
    File(PathBuf),
    #[default]
    Memory,
}

/// How many stored items are under the keys that were checked, and how many are under other keys.
#[derive(Clone, Copy, Default)]
pub struct KeyCount {
    pub ours: usize,
    pub others: usize,
}

impl KeyCount {
    pub fn add(&mut self, is_ours: bool) {
        *(if is_ours { &mut self.ours } else { &mut self.others }) += 1;
    }
}

impl MasterKey {
    /// Returns the key from `MCPBAY_KEY`, or else from the state folder `dir`.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        match env::var(KEY_VARIABLE) {
            Ok(text) => Self::new(&text, Origin::Variable).map(Some),
            Err(_) => Self::in_folder(dir),
        }
    }

    pub fn in_folder(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(KEY_FILE);
        let exists = path.try_exists().with_context(|| unusable(dir))?;
        exists.then(|| Self::read(&path)).transpose()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read the key in {}", path.display()))?;
        Self::new(&text, Origin::File(path.into()))
    }

    pub fn generate() -> Self {
        let mut random = [0; 32];
        getrandom::fill(&mut random).expect("the system has a source of randomness");
        Self { text: hex::encode(random), origin: Origin::Memory }
    }

    fn new(text: &str, origin: Origin) -> Result<Self> {
        let key = Self { text: text.trim().to_owned(), origin };
        ensure!(key.text.len() >= MIN_LENGTH, "{key} has fewer than {MIN_LENGTH} characters");
        Ok(key)
    }

    /// Writes a newly generated key to the folder, and returns the key to use. If several gateways
    /// start at once, they all get the key that was written first.
    pub fn saved_in(self, dir: &Path) -> Result<Self> {
        if self.origin != Origin::Memory {
            return Ok(self);
        }
        let path = dir.join(KEY_FILE);
        write_unless_present(&path, &self.text).with_context(|| unusable(dir))?;
        Self::read(&path)
    }

    pub fn is_from_variable(&self) -> bool {
        self.origin == Origin::Variable
    }

    /// Derives a key that is used for one `purpose` only.
    pub fn derive(&self, purpose: &'static str) -> [u8; 32] {
        blake3::derive_key(purpose, self.text.as_bytes())
    }

    /// Returns an id that distinguishes keys and reveals nothing about them.
    pub fn id(&self) -> String {
        hex::encode(&self.derive("mcpbay key id")[..8])
    }

    /// Returns the id of the key that the folder was set up with. A folder from release 0.1.0 has
    /// none.
    pub fn id_of_folder(dir: &Path) -> Result<Option<String>> {
        let id = if_found(fs::read(dir.join(ID_FILE))).with_context(|| unusable(dir))?;
        Ok(id.map(|id| String::from_utf8_lossy(&id).trim().into()))
    }

    /// Whether the state folder `dir` has this key's id recorded as its key.
    pub fn is_recorded_in(&self, dir: &Path) -> bool {
        Self::id_of_folder(dir).is_ok_and(|id| id == Some(self.id()))
    }

    /// Records that this is the folder's key, unless another process has just recorded one.
    pub fn claim_folder(&self, dir: &Path) -> io::Result<()> {
        write_unless_present(&dir.join(ID_FILE), &self.id())
    }

    /// Records that this is the folder's key from now on, replacing any other.
    pub(super) fn take_over_folder(&self, dir: &Path) -> Result<()> {
        let path = dir.join(ID_FILE);
        let replace = || temp_file(&path, &self.id())?.persist(&path).map_err(io::Error::from);
        replace().and_then(|_| sync_folder(dir)).with_context(|| unusable(dir))
    }
}

impl fmt::Display for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Variable => write!(f, "the key in {KEY_VARIABLE}"),
            Origin::File(path) => write!(f, "the key in {}", path.display()),
            Origin::Memory => write!(f, "a new key"),
        }
    }
}

fn write_unless_present(path: &Path, line: &str) -> io::Result<()> {
    match temp_file(path, line)?.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => sync_folder(path.parent().unwrap_or(path)),
    }
}

/// Creates a private temporary file next to `path`, writes `line` to it and syncs it.
fn temp_file(path: &Path, line: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all().map(|()| file)
}
