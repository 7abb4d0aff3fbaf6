//! One tool: its definition, a form to try it with, and what came of that.

use std::time::Instant;

use maud::{Markup, html};
use serde_json::Value;

use super::{
    browser::Page,
    form,
    frame::{self, Section},
    parts,
    visit::Visit,
};
use crate::{
    audit::Outcome,
    catalog::approximate_tokens,
    gateway::Caller,
    wire::{Json, Method, Object, Request},
};

/// Not SVG, which can hold a script.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SOUNDS: [&str; 4] = ["audio/wav", "audio/mpeg", "audio/ogg", "audio/webm"];

pub async fn page(v: &Visit<'_>) -> Page {
    let (caller, name) = (v.onlooker()?, v.field("name"));
    let seat = v.listed_seat(&caller).await?;
    let tool = seat.view.tools.get(name).ok_or_else(|| v.not_found())?;
    let definition = tool.definition.object().unwrap_or_default();
    let schema: Value = definition.get("inputSchema").and_then(Json::decode).unwrap_or_default();
    let fields = form::fields(&schema);
    let may_call = v.own_access(v.given("profile")).is_some();

    let result = match v.request().0 {
        "GET" => parts::empty(v.t("The result will be shown here.", "结果将显示在这里。")),
        _ if !may_call => return Err(v.not_found()),
        _ => match form::arguments(v, &fields) {
            Ok(arguments) => call(v, &caller, name, arguments).await,
            Err(why) => parts::alert(&why),
        },
    };
    let action = v.link("tool", &["name", "profile"], &[]) + "#result";
    let run = html! { div.row {
        button.primary disabled[!may_call] { (v.t("Run", "运行")) }
        small { @if may_call {
            (v.t(
                "A real call, in your name and on record.",
                "这是以你的身份发起的真实调用，会被记录。",
            ))
        } @else {
            (v.t("This profile is not one of yours.", "你没有此配置档的使用权。"))
        } }
    } };
    let badges = html! {
        (parts::badge("", seat.view.mounts[tool.mount].server.name()))
        (parts::badge(
            "",
            &format!("{} {}", approximate_tokens(&definition), v.t("tokens", "token")),
        ))
        @if tool.is_read_only { (parts::badge("good", v.t("Read-only", "只读"))) }
    };
    let content = html! {
        p.prose { (definition.text("description").unwrap_or_default()) }
        div.columns {
            section.card.padded {
                h3 { (v.t("Arguments", "参数")) }
                form.stack method="post" action=(action) {
                    @for field in &fields { (field.render(v)) } (run)
                }
                details open[v.given(form::RAW).is_some()] {
                    summary { (v.t("Write them as JSON", "以 JSON 填写")) }
                    form.stack method="post" action=(action) {
                        textarea.mono name=(form::RAW) rows="5" required aria-label="JSON"
                            placeholder="{}" { (v.field(form::RAW)) }
                        (run)
                    }
                }
                details {
                    summary { (v.t("Definition", "定义")) } (parts::json(tool.definition.as_str()))
                }
            }
            section #result .card.padded { h3 { (v.t("Result", "结果")) } (result) }
        }
    };
    Ok(frame::page(v, Section::Tools, name, badges, content))
}

async fn call(v: &Visit<'_>, caller: &Caller, name: &str, arguments: Json) -> Markup {
    let (gateway, began) = (v.gateway(), Instant::now());
    let params = Object::new().with("name", name).with("arguments", arguments);
    let request = Request { id: 1.into(), method: Method::CallTool, params };
    let reply = gateway.calls.track_future(gateway.handle(caller, request)).await;
    let outcome = match &reply {
        Ok(result) if result.flag("isError") => Outcome::ToolError,
        Ok(_) => Outcome::Ok,
        Err(_) => Outcome::Error,
    };
    html! {
        div.row { (parts::outcome(v, outcome)) small { (parts::duration(Some(began.elapsed()))) } }
        @match reply {
            Err(error) => (parts::alert(&error.to_string())),
            Ok(result) => {
                @for content in result.items("content") { (block(v, &content)) }
                @if let Some(structured) = result.get("structuredContent") {
                    h3 { (v.t("Structured content", "结构化内容")) }
                    (parts::json(structured.as_str()))
                }
            }
        }
    }
}

fn block(v: &Visit, content: &Json) -> Markup {
    let block = content.object().unwrap_or_default();
    let [kind, mime, data] =
        ["type", "mimeType", "data"].map(|key| block.text(key).unwrap_or_default());
    let source = || format!("data:{mime};base64,{data}");
    html! { @match (&*kind, block.text("text")) {
        ("text", Some(text)) => pre { (text) },
        ("image", _) if IMAGES.contains(&&*mime) => img src=(source())
            alt=(v.t("The image that the tool returned", "工具返回的图片"));,
        ("audio", _) if SOUNDS.contains(&&*mime) => audio controls src=(source()) {},
        _ => (parts::json(content.as_str())),
    } }
}
