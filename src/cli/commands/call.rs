//! `mcpbay call`

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Context, bail};
use clap::Args;

use crate::{
    cli::{terminal, with_gateway},
    config::{Location, did_you_mean},
    wire::{Json, Method, Object, Request},
};

/// Call one tool. Exits with 1 if the call failed
#[derive(Args)]
#[command(after_help = "Example:\n  mcpbay call fetch__fetch '{\"url\": \"https://example.com\"}'")]
pub(crate) struct Call {
    /// The tool, as `mcpbay tools` names it
    name: String,

    /// Its arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,

    /// Under this profile
    #[arg(long)]
    profile: Option<String>,

    /// Print the whole result as JSON, rather than its text
    #[arg(long)]
    json: bool,
}

impl Call {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let params = Object::new().with("name", &*self.name).with("arguments", self.arguments()?);
        with_gateway(location, self.profile.as_deref(), async |gateway, caller| {
            let request = Request { id: 1.into(), method: Method::CallTool, params };
            let result = match gateway.handle(&caller, request).await {
                Ok(result) => result,
                Err(error) => {
                    let view = &gateway.catalog.bind(&caller.selector).await?.view;
                    let hint = did_you_mean(&self.name, view.tools.keys().map(String::as_str));
                    bail!("{error}{hint}")
                }
            };
            let output = if self.json { result.to_json().to_string() } else { readable(&result) };
            let output =
                if io::stdout().is_terminal() { terminal::escape(&output) } else { output };
            writeln!(io::stdout(), "{output}")?;
            Ok(if result.flag("isError") { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        })
        .await
    }

    fn arguments(&self) -> anyhow::Result<Json> {
        let text = match self.arguments.as_str() {
            "-" => io::read_to_string(io::stdin()).context("cannot read the arguments")?,
            given => given.to_owned(),
        };
        let why = match Json::parse(text.trim_start_matches('\u{feff}').to_owned()) {
            Ok(json) if json.is_object() => return Ok(json),
            Ok(_) => "another kind of value".into(),
            Err(error) => error.to_string(),
        };
        bail!(r#"the arguments must be a JSON object such as '{{"url": "…"}}', but are {why}"#)
    }
}

/// Formats a result for a person: text blocks as they are, and other content as JSON.
fn readable(result: &Object) -> String {
    let blocks = result.items("content");
    let structured = result.get("structuredContent").filter(|_| blocks.is_empty());
    let shown = blocks.iter().chain(structured).map(|block| {
        let text_block = block.object().filter(|block| block.is("type", "text"));
        let text = text_block.and_then(|block| block.text("text").map(String::from));
        text.unwrap_or_else(|| block.to_string())
    });
    shown.collect::<Vec<_>>().join("\n")
}
