//! The MCP hosts that mcpbay supports, and the locations of their config files.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub(crate) enum Host {
    #[value(alias = "cherry")]
    CherryStudio,
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    #[value(name = "vscode", alias = "vs-code")]
    VsCode,
    Codex,
    #[value(alias = "gemini-cli")]
    Gemini,
    Windsurf,
}

impl Host {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// Returns the host's name on the command line.
    pub(crate) fn id(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }

    /// Returns the path of the file with the user's servers. For Cherry Studio this is a database,
    /// which must only be read.
    pub(crate) fn file(self) -> anyhow::Result<PathBuf> {
        let platform = choose_native_strategy()?;
        let home = platform.home_dir();
        let apps =
            if cfg!(target_os = "macos") { platform.data_dir() } else { platform.config_dir() };
        Ok(match self {
            Self::CherryStudio => apps.join("CherryStudio/Data/cherrystudio.sqlite"),
            Self::ClaudeDesktop => packaged_claude(&platform.cache_dir())
                .unwrap_or(apps.join("Claude"))
                .join("claude_desktop_config.json"),
            Self::ClaudeCode => folder_or("CLAUDE_CONFIG_DIR", home).join(".claude.json"),
            Self::Cursor => home.join(".cursor/mcp.json"),
            Self::VsCode => apps.join("Code/User/mcp.json"),
            Self::Codex => folder_or("CODEX_HOME", &home.join(".codex")).join("config.toml"),
            Self::Gemini => folder_or("GEMINI_CLI_HOME", home).join(".gemini/settings.json"),
            Self::Windsurf => home.join(".codeium/windsurf/mcp_config.json"),
        })
    }

    /// Returns the path of the file with a project's servers, relative to the project's folder.
    pub(crate) fn project_file(self) -> Option<&'static Path> {
        let path = match self {
            Self::ClaudeCode => ".mcp.json",
            Self::Cursor => ".cursor/mcp.json",
            Self::VsCode => ".vscode/mcp.json",
            Self::Codex => ".codex/config.toml",
            Self::Gemini => ".gemini/settings.json",
            Self::CherryStudio | Self::ClaudeDesktop | Self::Windsurf => return None,
        };
        Some(Path::new(path))
    }

    /// Returns the key under which the host's file lists its servers.
    pub(super) fn servers_key(self) -> &'static str {
        match self {
            Self::VsCode => "servers",
            Self::Codex => "mcp_servers",
            _ => "mcpServers",
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CherryStudio => "Cherry Studio",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Windsurf => "Windsurf",
        })
    }
}

/// Returns the path of the file in which Claude Code keeps the user's permissions.
pub(super) fn claude_settings() -> PathBuf {
    let usual = env::home_dir().unwrap_or_default().join(".claude");
    folder_or("CLAUDE_CONFIG_DIR", &usual).join("settings.json")
}

fn folder_or(variable: &str, usual: &Path) -> PathBuf {
    env::var_os(variable).filter(|set| !set.is_empty()).map_or(usual.into(), Into::into)
}

/// Finds the config folder of Claude Desktop when it is installed as a Windows package. A packaged
/// app has its own roaming folder, and ignores the usual one.
fn packaged_claude(local_app_data: &Path) -> Option<PathBuf> {
    let packages = fs::read_dir(local_app_data.join("Packages")).ok()?.flatten();
    packages
        .filter(|package| package.file_name().to_string_lossy().starts_with("Claude_"))
        .map(|package| package.path().join("LocalCache/Roaming/Claude"))
        .find(|folder| folder.is_dir())
}
