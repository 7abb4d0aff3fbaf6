//! `mcpbay add`

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};

use crate::{admin, cli::terminal, config::Location, hosts::Members};

/// Add a server to the config
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcpbay add fetch uvx mcp-server-fetch
  mcpbay add files --confirm write_file -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  mcpbay add tracker https://tracker.example.com/mcp -H 'Authorization: Bearer ${TRACKER_TOKEN}'")]
pub(crate) struct Add {
    /// Its tools are named NAME__<tool>
    #[allow(rustdoc::invalid_html_tags, reason = "this is help text")]
    name: String,

    /// Its URL, or its command and arguments. Put -- before a command that has options
    #[arg(value_name = "URL | COMMAND", required = true)]
    target: Vec<String>,

    /// A variable for the command
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,

    /// A header for the URL
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,

    /// The command's working folder [default: this one if an argument is a relative path]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,

    /// Start its tools' names with this, and not with NAME
    #[arg(long)]
    prefix: Option<String>,

    /// How long a call may go without progress, such as 90s
    #[arg(long)]
    timeout: Option<String>,

    /// Offer only the tools that match
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,

    /// Hide the tools that match
    #[arg(long, value_name = "PATTERN")]
    deny: Vec<String>,

    /// Have hosts ask before they call the tools that match
    #[arg(long, value_name = "PATTERN")]
    confirm: Vec<String>,
}

impl Add {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        admin::servers::add(&location, &self.name, self.settings()?, terminal::notify).await?;
        let (name, path) = (terminal::escape(&self.name), location.path.display());
        eprintln!("Added `{name}` to {path}. `mcpbay check` starts it.");
        if !self.confirm.is_empty() {
            eprintln!("Run `mcpbay install HOST` again, so that the host asks about its tools.");
        }
        Ok(())
    }

    /// Returns the server's table for the config, without the options that were not given.
    fn settings(&self) -> anyhow::Result<Members> {
        let (first, args) = self.target.split_first().expect("it is required");
        let is_url = first.contains("://");
        ensure!(!is_url || args.is_empty(), "a URL takes no arguments");
        // The gateway runs in another folder, where relative paths must mean the same as here.
        let exists_here = |word: &str| Path::new(word).is_relative() && Path::new(word).exists();
        let is_path = first.contains(path::is_separator) && exists_here(first);
        let command = if is_path { json!(path::absolute(first)?) } else { json!(first) };
        let is_expanded = |it: &Path| it.starts_with("~") || it.to_string_lossy().starts_with("${");
        let cwd = match &self.cwd {
            Some(cwd) if is_expanded(cwd) => Some(cwd.clone()),
            Some(cwd) => Some(path::absolute(cwd)?),
            None => args.iter().any(|arg| exists_here(arg)).then(env::current_dir).transpose()?,
        };
        let settings = [
            (if is_url { "url" } else { "command" }, command),
            ("args", json!(args)),
            ("cwd", serde_json::to_value(cwd)?),
            ("env", pairs(&self.env, '=', "--env takes NAME=VALUE")?),
            ("headers", pairs(&self.header, ':', "--header takes 'NAME: VALUE'")?),
            ("prefix", json!(self.prefix)),
            ("timeout", json!(self.timeout)),
            ("allow", json!(self.allow)),
            ("deny", json!(self.deny)),
            ("confirm", json!(self.confirm)),
        ];
        let empty = [Value::Null, json!([]), json!({})];
        let given = settings.into_iter().filter(|(_, value)| !empty.contains(value));
        Ok(given.map(|(key, value)| (key.to_owned(), value)).collect())
    }
}

/// Parses names and values into an object. The error leaves out the input, which may be a secret.
fn pairs(typed: &[String], separator: char, usage: &'static str) -> anyhow::Result<Value> {
    let pair = |text: &String| {
        let (name, value) = text.split_once(separator).unwrap_or_default();
        ensure!(!name.trim().is_empty(), usage);
        let value = if separator == ':' { value.trim() } else { value };
        Ok((name.trim().to_owned(), value.to_owned()))
    };
    typed.iter().map(pair).collect()
}
