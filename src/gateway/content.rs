//! Content blocks and server requests, in the form that the client's revision knows.

use rmcp::model::ErrorCode;

use crate::wire::{Json, Method, Object, Revision, RpcError};

/// Fits a server's question to the client's revision.
pub fn fit_request(method: &Method, params: &mut Object, client: Revision) {
    match method {
        Method::Elicit if client.is_modern() => drop(params.remove("elicitationId")),
        Method::Elicit if params.is("mode", "url") => {
            params.set_default("elicitationId", &*format!("{:032x}", fastrand::u128(..)));
        }
        Method::Elicit if client < Revision::V2025_11_25 => {
            params.edit("requestedSchema", |schema| {
                schema.edit("properties", |fields| {
                    fields.values_mut().for_each(|field| field.edit(plain_choices))
                });
            })
        }
        Method::Sample => params.edit_each("messages", |message| {
            message.edit("content", |block| fit_block(block, client));
        }),
        _ => {}
    }
}

/// Titled choices, in the form that they had before 2025-11-25.
fn plain_choices(field: &mut Object) {
    let choices: Vec<_> = field.items("oneOf").iter().filter_map(Json::object).collect();
    let column =
        |key| choices.iter().map(|choice| choice.get(key).cloned()).collect::<Option<Vec<_>>>();
    if let (Some(values), Some(titles), false) =
        (column("const"), column("title"), choices.is_empty())
    {
        field.remove("oneOf");
        field.set("enum", Json::array(values));
        field.set("enumNames", Json::array(titles));
    }
}

pub fn cannot_answer(method: &Method) -> RpcError {
    RpcError::new(
        ErrorCode::METHOD_NOT_FOUND,
        format_args!("The server asked for {method}, which this client cannot answer"),
    )
}

/// Turns a block of a type that came after the client's revision into text.
pub fn fit_block(block: &mut Object, client: Revision) {
    let text = match block.text("type").as_deref() {
        Some("audio") if client < Revision::V2025_03_26 => {
            let kind = block.text("mimeType").unwrap_or_default();
            format!("[Audio ({kind}), which MCP {client} cannot carry]")
        }
        Some("resource_link") if client < Revision::V2025_06_18 => block.to_json().to_string(),
        _ => return,
    };
    *block = text_block(&text);
}

pub fn text_block(text: &str) -> Object {
    Object::new().with("type", "text").with("text", text)
}
