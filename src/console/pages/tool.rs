//! The page of one tool: its definition, a form to call it, and the result.

use std::time::Instant;

use maud::{Markup, html};
use serde_json::Value;

use super::{PageResult, Section, UserRequest, layout, tool_form, ui};
use crate::{
    audit::Outcome,
    catalog::approximate_tokens,
    gateway::Caller,
    wire::{Json, Method, Object, Request},
};

/// The image types that are shown inline. SVG is left out because it can hold a script.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const AUDIO_TYPES: [&str; 4] = ["audio/wav", "audio/mpeg", "audio/ogg", "audio/webm"];

/// Shows the tool, and calls it first if the form was posted.
pub(crate) async fn page(req: UserRequest) -> PageResult {
    let (caller, name) = (req.caller()?, req.field("name"));
    let bound = req.bind_listed(&caller).await?;
    let tool = bound.view.tools.get(name).ok_or_else(|| req.not_found())?;
    let definition = tool.definition.object().unwrap_or_default();
    let schema: Value = definition.get("inputSchema").and_then(Json::decode).unwrap_or_default();
    let fields = tool_form::fields(&schema);
    let may_call = req.own_access(req.non_empty("profile")).is_some();

    let result = match req.head.method.as_str() {
        "GET" => ui::empty(req.t("The result will be shown here.", "结果将显示在这里。")),
        _ if !may_call => return Err(req.not_found()),
        _ => match tool_form::arguments(&req, &fields) {
            Ok(arguments) => call(&req, &caller, name, arguments).await,
            Err(error) => ui::alert(&error.to_string()),
        },
    };
    let action = req.link("tool", &["name", "profile"], &[]) + "#result";
    let run = html! { div.row {
        button.primary disabled[!may_call] { (req.t("Run", "运行")) }
        small { @if may_call {
            (req.t(
                "A real call, in your name and on record.",
                "这是以你的身份发起的真实调用，会被记录。",
            ))
        } @else {
            (req.t("This profile is not one of yours.", "你没有此配置档的使用权。"))
        } }
    } };
    let tokens = approximate_tokens(&definition);
    let badges = html! {
        (ui::badge("", bound.view.mounts[tool.mount].server.name()))
        (ui::badge("", &format!("{tokens} {}", req.t("tokens", "token"))))
        @if tool.is_read_only { (ui::badge("good", req.t("Read-only", "只读"))) }
    };
    let content = html! {
        p.prose { (definition.text("description").unwrap_or_default()) }
        div.columns {
            section.card.padded {
                h3 { (req.t("Arguments", "参数")) }
                form.stack method="post" action=(action) {
                    @for field in &fields { (field.render(&req)) } (run)
                }
                details open[req.non_empty(tool_form::RAW).is_some()] {
                    summary { (req.t("Write them as JSON", "以 JSON 填写")) }
                    form.stack method="post" action=(action) {
                        textarea.mono name=(tool_form::RAW) rows="5" required aria-label="JSON"
                            placeholder="{}" { (req.field(tool_form::RAW)) }
                        (run)
                    }
                }
                details {
                    summary { (req.t("Definition", "定义")) } (ui::json(tool.definition.as_str()))
                }
            }
            section #result .card.padded { h3 { (req.t("Result", "结果")) } (result) }
        }
    };
    Ok(layout::page(&req, Section::Tools, name, badges, content))
}

async fn call(req: &UserRequest, caller: &Caller, name: &str, arguments: Json) -> Markup {
    let (gateway, began) = (req.gateway(), Instant::now());
    let params = Object::new().with("name", name).with("arguments", arguments);
    let request = Request { id: 1.into(), method: Method::CallTool, params };
    let reply = gateway.requests.track_future(gateway.handle(caller, request)).await;
    let outcome = match &reply {
        Ok(result) if result.flag("isError") => Outcome::ToolError,
        Ok(_) => Outcome::Ok,
        Err(_) => Outcome::Error,
    };
    html! {
        div.row { (ui::outcome(req, outcome)) small { (ui::duration(Some(began.elapsed()))) } }
        @match reply {
            Err(error) => (ui::alert(&error.to_string())),
            Ok(result) => {
                @for content in result.items("content") { (block(req, &content)) }
                @if let Some(structured) = result.get("structuredContent") {
                    h3 { (req.t("Structured content", "结构化内容")) }
                    (ui::json(structured.as_str()))
                }
            }
        }
    }
}

/// Renders one content block of a result.
fn block(req: &UserRequest, content: &Json) -> Markup {
    let block = content.object().unwrap_or_default();
    let [kind, mime, data] =
        ["type", "mimeType", "data"].map(|key| block.text(key).unwrap_or_default());
    let source = || format!("data:{mime};base64,{data}");
    html! { @match (&*kind, block.text("text")) {
        ("text", Some(text)) => pre { (text) },
        ("image", _) if IMAGE_TYPES.contains(&&*mime) => img src=(source())
            alt=(req.t("The image that the tool returned", "工具返回的图片"));,
        ("audio", _) if AUDIO_TYPES.contains(&&*mime) => audio controls src=(source()) {},
        _ => (ui::json(content.as_str())),
    } }
}
