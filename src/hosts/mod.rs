//! The config formats of MCP hosts: importing their servers, and installing the gateway in them.

mod host;
pub(crate) mod import;
pub(crate) mod install;
mod json;
pub(crate) mod servers;
mod toml;

pub(crate) use self::{host::Host, json::Members};

/// The default name of the gateway's entry in a host. It is short, because the host makes it part
/// of each tool's name.
pub(crate) const ENTRY_NAME: &str = "mcpbay";

/// Whether this command line starts the gateway, by itself or through a launcher.
fn starts_gateway<'a>(mut words: impl Iterator<Item = &'a str> + Clone) -> bool {
    let is_gateway = |word: &str| {
        let file = word.rsplit(['/', '\\']).next().unwrap_or(word).to_lowercase();
        let program = file.split(['@', '=', ':']).next().unwrap_or_default();
        program.trim_end_matches(".exe") == env!("CARGO_PKG_NAME")
    };
    // A shell takes its whole command as one word.
    let mut pieces = words.clone().flat_map(str::split_whitespace);
    words.next().is_some_and(is_gateway)
        || pieces.any(is_gateway) && pieces.any(|piece| piece == "serve")
}
