//! `mcpbay completions` and `mcpbay schema`: help for shells and editors.

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{cli::Cli, config::Config};

/// Print a shell's completion script
#[derive(Args)]
#[command(
    after_help = "Examples:\n  source <(mcpbay completions bash)\n  mcpbay completions powershell | Out-String | Invoke-Expression"
)]
pub(crate) struct Completions {
    shell: Shell,
}

/// Print the JSON Schema of gateway.toml, for editors
#[derive(Args)]
#[command(
    after_help = "Example:\n  mcpbay schema > gateway.schema.json\n  and begin gateway.toml with the line: #:schema gateway.schema.json"
)]
pub(crate) struct Schema {}

impl Completions {
    pub(crate) fn run(self) -> io::Result<()> {
        let (mut script, name) = (Vec::new(), env!("CARGO_PKG_NAME"));
        clap_complete::generate(self.shell, &mut Cli::command(), name, &mut script);
        io::stdout().write_all(&script)
    }
}

impl Schema {
    pub(crate) fn run(self) -> io::Result<()> {
        writeln!(io::stdout(), "{:#}", Config::json_schema())
    }
}
