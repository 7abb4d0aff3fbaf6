//! What several benchmarks share.

use std::{fs, path::Path};

use serde_json::Value;

/// Returns the process id of the background gateway that has this state folder, if there is one. It
/// does most of the work of `mcpbay serve`, but is not its descendant.
pub fn background_gateway(state: &Path) -> Option<u32> {
    fs::read_dir(state.join("run")).ok()?.find_map(|file| {
        let record: Value = serde_json::from_slice(&fs::read(file.ok()?.path()).ok()?).ok()?;
        record["pid"].as_u64().filter(|_| record["kind"] == "background")?.try_into().ok()
    })
}
