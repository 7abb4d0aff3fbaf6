//! A form from a tool's schema, and its arguments from what was typed in.

use std::collections::HashSet;

use maud::{Markup, html};
use serde_json::Value;

use super::browser::Browser;
use crate::wire::{Json, Object};

/// The field that holds all the arguments as JSON, in place of the others.
pub const RAW: &str = "json";

pub struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
    kind: Kind,
}

enum Kind {
    Text,
    Number {
        is_whole: bool,
    },
    /// The form has each as JSON, so that `"1"` and `1` stay apart.
    Choice(Vec<Value>),
    Json,
}

pub fn fields(schema: &Value) -> Vec<Field<'_>> {
    let required: HashSet<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let properties = schema["properties"].as_object().into_iter().flatten();
    let field = |(name, property)| {
        let is_required = required.contains(String::as_str(name));
        Field {
            name: String::as_str(name),
            schema: property,
            is_required,
            kind: Kind::of(property, schema),
        }
    };
    properties.map(field).collect()
}

pub fn arguments<'f>(b: &Browser, fields: &[Field<'f>]) -> Result<Json, String> {
    if let Some(raw) = b.given(RAW) {
        let json = Json::parse(raw.to_owned()).map_err(|why| format!("JSON: {why}"))?;
        let wrong = b.t("The arguments must be a JSON object.", "参数必须是 JSON 对象。");
        return if json.is_object() { Ok(json) } else { Err(wrong.into()) };
    }
    let read = |field: &Field<'f>| {
        let value = field.read(b).map_err(|why| format!("{}: {why}", field.name));
        value.map(|value| value.map(|value| (field.name, value))).transpose()
    };
    fields.iter().filter_map(read).collect::<Result<Object, _>>().map(Json::from)
}

impl Kind {
    /// An optional value is often written as a choice between it and null, and an enum by
    /// reference.
    fn of(schema: &Value, root: &Value) -> Self {
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        let schema = sole(options, |it| it["type"] != "null").unwrap_or(schema);
        let referred = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
        let schema = referred.unwrap_or(schema);
        let kind = sole(schema["type"].as_array(), |it| it != "null").unwrap_or(&schema["type"]);
        match (schema["enum"].as_array(), kind.as_str()) {
            (Some(values), _) => Self::Choice(values.clone()),
            (_, Some("boolean")) => Self::Choice(vec![true.into(), false.into()]),
            (_, Some("string")) => Self::Text,
            (_, Some(kind @ ("integer" | "number"))) => {
                Self::Number { is_whole: kind == "integer" }
            }
            _ => Self::Json,
        }
    }
}

fn sole(values: Option<&Vec<Value>>, counts: impl Fn(&Value) -> bool) -> Option<&Value> {
    let mut counted = values?.iter().filter(|value| counts(value));
    counted.next().filter(|_| counted.next().is_none())
}

impl Field<'_> {
    fn key(&self) -> String {
        format!("argument.{}", self.name)
    }

    /// What is left empty is left out, but for a text that is required.
    fn read(&self, b: &Browser) -> Result<Option<Json>, String> {
        let typed = b.field(&self.key());
        match self.kind {
            // A browser sends each line break as CRLF.
            Kind::Text => Ok((self.is_required || !typed.is_empty())
                .then(|| Json::of(&typed.replace("\r\n", "\n")))),
            _ if typed.trim().is_empty() => Ok(None),
            // It also takes `.5` and `007` for numbers, which JSON does not.
            Kind::Number { .. } => {
                let whole = typed.parse::<i128>().map(|it| it.to_string());
                let other = |_| typed.parse::<f64>().map(|it| it.to_string());
                let number = whole.or_else(other).ok().and_then(|it| Json::parse(it).ok());
                number.map(Some).ok_or(b.t("not a number", "不是数字").into())
            }
            _ => Json::parse(typed.trim().to_owned()).map(Some),
        }
    }

    pub fn render(&self, b: &Browser) -> Markup {
        let (key, is_required) = (self.key(), self.is_required);
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let (typed, default) =
            (b.field(&key), self.schema.get("default").filter(|it| !it.is_null()).map(plain));
        html! { label {
            span {
                span.mono { (self.name) }
                @if matches!(self.kind, Kind::Json) { small { " JSON" } }
                @if is_required { small { " " (b.t("required", "必填")) } }
            }
            @match &self.kind {
                // The parser drops one line break at the start.
                Kind::Text => textarea name=(key) rows="1" placeholder=[default] { "\n" (typed) },
                Kind::Json => textarea.mono name=(key) rows="2" required[is_required]
                    placeholder=[default] { (typed) },
                Kind::Number { is_whole } => input type="number" name=(key) value=(typed)
                    step=(if *is_whole { "1" } else { "any" })
                    required[is_required] placeholder=[default];,
                Kind::Choice(values) => select name=(key) required[is_required] {
                    option value="" { @if let Some(default) = default { "(" (default) ")" } }
                    @for value in values {
                        @let json = value.to_string();
                        option value=(json) selected[json == typed] { (plain(value)) }
                    }
                },
            }
            @if let Some(description) = self.schema["description"].as_str() {
                small.prose { (description) }
            }
        } }
    }
}
