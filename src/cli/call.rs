//! `mcpbay call`

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;

use super::{text, with_gateway};
use crate::{
    config::{Location, did_you_mean},
    wire::{Json, Method, Object, Request},
};

/// Call one tool. Exits with 1 if the call failed
#[derive(Args)]
#[command(after_help = "Example:\n  mcpbay call fetch__fetch '{\"url\": \"https://example.com\"}'")]
pub struct Call {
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
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let params = Object::new().with("name", &*self.name).with("arguments", self.arguments()?);
        with_gateway(location, self.profile.as_deref(), async |gateway, caller| {
            let request = Request { id: 1.into(), method: Method::CallTool, params };
            let result = match gateway.handle(&caller, request).await {
                Ok(result) => result,
                Err(error) => {
                    let view = &gateway.catalog.seat(&caller.viewpoint()).await?.view;
                    bail!(
                        "{error}{}",
                        did_you_mean(&self.name, view.tools.keys().map(String::as_str))
                    )
                }
            };
            let output = if self.json { result.to_json().to_string() } else { readable(&result) };
            let output = if io::stdout().is_terminal() { text::harmless(&output) } else { output };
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
        let arguments = Json::parse(text.trim_start_matches('\u{feff}').to_owned());
        let arguments = arguments.and_then(|json| {
            if json.is_object() { Ok(json) } else { Err("another kind of value".into()) }
        });
        arguments.map_err(|why| {
            anyhow!(
                r#"the arguments must be a JSON object such as '{{"url": "…"}}', but are {why}"#
            )
        })
    }
}

/// Text as it is, and anything else as JSON.
fn readable(result: &Object) -> String {
    let blocks = result.items("content");
    let shown = blocks
        .iter()
        .chain(result.get("structuredContent").filter(|_| blocks.is_empty()))
        .map(|block| {
            let text = block
                .object()
                .filter(|block| block.is("type", "text"))
                .and_then(|block| block.text("text").map(String::from));
            text.unwrap_or_else(|| block.to_string())
        });
    shown.collect::<Vec<_>>().join("\n")
}
