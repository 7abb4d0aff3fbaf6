//! A server with a resource and a prompt, over stdio.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt, prompt, prompt_handler, prompt_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const STYLE_URI: &str = "handbook://style";
const STYLE: &str = "Lead with the point. Prefer short words. Cut what the reader would skip.";

#[derive(Deserialize, JsonSchema)]
struct Draft {
    /// The text to review.
    draft: String,
}

struct Handbook;

#[prompt_router]
impl Handbook {
    /// Review a draft against the style guide.
    #[prompt]
    fn review(&self, Parameters(Draft { draft }): Parameters<Draft>) -> Vec<PromptMessage> {
        vec![
            PromptMessage::new(Role::User, ContentBlock::embedded_text(STYLE_URI, STYLE)),
            PromptMessage::new_text(Role::User, format!("Review this by that guide:\n\n{draft}")),
        ]
    }
}

#[prompt_handler]
impl ServerHandler for Handbook {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_prompts().enable_resources().build())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let style = Resource::new(STYLE_URI, "style").with_description("The style guide.");
        Ok(ListResourcesResult::with_all_items(vec![style]))
    }

    async fn read_resource(
        &self,
        ReadResourceRequestParams { uri, .. }: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if uri != STYLE_URI {
            return Err(ErrorData::resource_not_found("no such page", Some(json!({ "uri": uri }))));
        }
        Ok(ReadResourceResult::new(vec![ResourceContents::text(STYLE, uri)]).into())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Handbook.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
