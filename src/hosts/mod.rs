//! Other programs' config formats: their servers in, and the gateway's one entry out.

mod host;
pub mod import;
pub mod install;
mod json;
pub mod servers;
mod toml;

pub use self::host::Host;

/// What the gateway is called in a host. It is part of each tool's name there, so it is short.
pub const ENTRY_NAME: &str = "mcpbay";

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
