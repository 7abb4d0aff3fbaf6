//! A file cache for what is known about servers. Losing an entry costs only time.

use std::{
    fs,
    io::{self, Write},
    time::SystemTime,
};

use bytes::Bytes;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::State;

const FOLDER: &str = "cache";
const MAX_BYTES: u64 = 256 << 20;
/// The minimum space that a file takes on the disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone)]
pub(crate) struct Cache {
    state: State,
}

impl Cache {
    pub(crate) fn new(state: State) -> Self {
        Self { state }
    }

    /// Returns a cache key for `settings` that reveals none of the secrets in them.
    pub(crate) fn fingerprint(&self, settings: &impl Serialize) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.state.key("mcpbay cache fingerprint"));
        // Only a non-Unicode path fails, and the text before it still distinguishes servers.
        let _ = serde_json::to_writer(&mut hasher, settings);
        hasher.finalize().to_hex()[..32].to_owned()
    }

    /// Reads an entry. An entry with a wrong checksum counts as missing.
    pub(crate) fn get(&self, name: &str) -> Option<Bytes> {
        let mut checksum = Bytes::from(fs::read(self.state.dir().join(FOLDER).join(name)).ok()?);
        let contents = checksum.split_off(checksum.iter().position(|&byte| byte == b'\n')? + 1);
        (checksum.trim_ascii_end() == blake3::hash(&contents).to_hex().as_bytes())
            .then_some(contents)
    }

    /// When an entry was last written.
    pub(crate) fn modified(&self, name: &str) -> Option<SystemTime> {
        fs::metadata(self.state.dir().join(FOLDER).join(name)).ok()?.modified().ok()
    }

    pub(crate) fn put(&self, name: &str, contents: &[u8]) {
        if let Err(error) = self.replace(name, contents) {
            tracing::warn!("cannot write to the cache: {error}");
        }
    }

    pub(crate) fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.state.dir().join(FOLDER).join(name));
    }

    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let folder = self.state.folder(FOLDER)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        writeln!(file, "{}", blake3::hash(contents))?;
        file.write_all(contents)?;
        file.persist(folder.join(name))?;
        Ok(())
    }

    /// Removes the oldest entries while the cache is over its size limit. Age alone never removes
    /// an entry, because the clock may be wrong.
    pub(crate) fn sweep(&self) {
        let describe = |entry: fs::DirEntry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len().max(BLOCK_BYTES), entry.path()))
        };
        let entries = fs::read_dir(self.state.dir().join(FOLDER)).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries.filter_map(describe).collect();
        entries.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}
