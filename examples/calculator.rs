//! A server with one tool, over stdio: the gateway starts it as a child.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServiceExt, tool, tool_router, transport};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Calculation {
    left: f64,
    operator: Operator,
    right: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

struct Calculator;

#[tool_router(server_handler)]
impl Calculator {
    /// Add, subtract, multiply or divide two numbers.
    #[tool(annotations(read_only_hint = true))]
    fn calculate(&self, Parameters(input): Parameters<Calculation>) -> Result<String, String> {
        let answer = match input.operator {
            Operator::Add => input.left + input.right,
            Operator::Subtract => input.left - input.right,
            Operator::Multiply => input.left * input.right,
            Operator::Divide => input.left / input.right,
        };
        // `Err` becomes a tool error, which the model can read and act on.
        if answer.is_finite() { Ok(answer.to_string()) } else { Err("No finite answer.".into()) }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Calculator.serve(transport::stdio()).await?.waiting().await?;
    Ok(())
}
