//! Converts content blocks and server requests to the form that the client's revision supports.

use rmcp::model::ErrorCode;

use crate::wire::{Json, Method, Object, Revision, RpcError};

/// Converts the `params` of a server request to the client's revision.
pub(crate) fn fit_request(method: &Method, params: &mut Object, client: Revision) {
    match method {
        Method::Elicit if client.is_modern() => drop(params.remove("elicitationId")),
        Method::Elicit if params.is("mode", "url") => {
            params.set_default("elicitationId", &*format!("{:032x}", fastrand::u128(..)));
        }
        Method::Elicit if client < Revision::V2025_11_25 => {
            let convert_all = |fields: &mut Object| {
                fields.values_mut().for_each(|field| field.edit(to_enum_names));
            };
            params.edit("requestedSchema", |schema| schema.edit("properties", convert_all));
        }
        Method::Sample => params.edit_each("messages", |message| {
            message.edit("content", |block| fit_block(block, client));
        }),
        _ => {}
    }
}

/// Converts choices with titles from `oneOf` to `enum` and `enumNames`, the form that they had
/// before 2025-11-25.
fn to_enum_names(field: &mut Object) {
    let choices: Vec<_> = field.items("oneOf").iter().filter_map(Json::object).collect();
    let column =
        |key| choices.iter().map(|choice| choice.get(key).cloned()).collect::<Option<Vec<_>>>();
    if !choices.is_empty()
        && let (Some(values), Some(titles)) = (column("const"), column("title"))
    {
        field.remove("oneOf");
        field.set("enum", Json::array(values));
        field.set("enumNames", Json::array(titles));
    }
}

/// The error for a server request that the client does not support.
pub(crate) fn cannot_answer(method: &Method) -> RpcError {
    let message = format_args!("The server asked for {method}, which this client cannot answer");
    RpcError::new(ErrorCode::METHOD_NOT_FOUND, message)
}

/// Replaces a content block with text if its type is newer than the client's revision.
pub(crate) fn fit_block(block: &mut Object, client: Revision) {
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

pub(crate) fn text_block(text: &str) -> Object {
    Object::new().with("type", "text").with("text", text)
}
