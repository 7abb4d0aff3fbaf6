//! Builds a form from a tool's input schema, and the call's arguments from the posted form.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use maud::{Markup, html};
use serde_json::Value;

use super::PageRequest;
use crate::wire::{Json, Object};

/// The field that holds all the arguments as JSON, in place of the others.
pub(crate) const RAW: &str = "json";

/// The form field for one property of the schema.
pub(crate) struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
    kind: Kind,
}

/// The type of input that a field has.
enum Kind {
    Text,
    Integer,
    Number,
    /// One of these values. The form holds each as JSON, so that `"1"` and `1` are distinct.
    Choice(Vec<Value>),
    Json,
}

pub(crate) fn fields(schema: &Value) -> Vec<Field<'_>> {
    let required: HashSet<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let properties = schema["properties"].as_object().into_iter().flatten();
    let field = |(name, property)| {
        let (name, kind) = (String::as_str(name), Kind::of(property, schema));
        Field { name, schema: property, is_required: required.contains(name), kind }
    };
    properties.map(field).collect()
}

/// Reads the arguments from the posted form. An error is a message for the user.
pub(crate) fn arguments(req: &PageRequest, fields: &[Field]) -> Result<Json> {
    if let Some(raw) = req.non_empty(RAW) {
        let json = Json::parse(raw.to_owned()).map_err(|why| anyhow!("JSON: {why}"))?;
        let message = req.t("The arguments must be a JSON object.", "参数必须是 JSON 对象。");
        ensure!(json.is_object(), message);
        return Ok(json);
    }
    let mut arguments = Vec::new();
    for field in fields {
        let value = field.read(req).map_err(|why| anyhow!("{}: {why}", field.name))?;
        arguments.extend(value.map(|value| (field.name, value)));
    }
    Ok(Object::from_iter(arguments).into())
}

impl Kind {
    /// Chooses the input for a property. It looks through `$ref` and a union with null, since an
    /// enum and an optional value are often written that way.
    fn of(schema: &Value, root: &Value) -> Self {
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        let schema = only_match(options, |it| it["type"] != "null").unwrap_or(schema);
        let referred = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
        let schema = referred.unwrap_or(schema);
        let kind =
            only_match(schema["type"].as_array(), |it| it != "null").unwrap_or(&schema["type"]);
        match (schema["enum"].as_array(), kind.as_str()) {
            (Some(values), _) => Self::Choice(values.clone()),
            (_, Some("boolean")) => Self::Choice(vec![true.into(), false.into()]),
            (_, Some("string")) => Self::Text,
            (_, Some("integer")) => Self::Integer,
            (_, Some("number")) => Self::Number,
            _ => Self::Json,
        }
    }
}

/// Returns the value that matches, if exactly one does.
fn only_match(values: Option<&Vec<Value>>, matches: impl Fn(&Value) -> bool) -> Option<&Value> {
    let mut matching = values?.iter().filter(|value| matches(value));
    matching.next().filter(|_| matching.next().is_none())
}

impl Field<'_> {
    fn key(&self) -> String {
        format!("argument.{}", self.name)
    }

    /// Reads this field's value. An empty field is left out, unless it is a required text.
    fn read(&self, req: &PageRequest) -> Result<Option<Json>> {
        let typed = req.field(&self.key());
        match self.kind {
            // A browser sends each line break as CRLF.
            Kind::Text => Ok((self.is_required || !typed.is_empty())
                .then(|| Json::of(&typed.replace("\r\n", "\n")))),
            _ if typed.trim().is_empty() => Ok(None),
            // A browser also accepts `.5` and `007` as numbers, which JSON does not.
            Kind::Integer | Kind::Number => {
                let whole = typed.parse::<i128>().map(|it| it.to_string());
                let other = |_| typed.parse::<f64>().map(|it| it.to_string());
                let number = whole.or_else(other).ok().and_then(|it| Json::parse(it).ok());
                number.map(Some).context(req.t("not a number", "不是数字"))
            }
            _ => Json::parse(typed.trim().to_owned()).map(Some).map_err(anyhow::Error::msg),
        }
    }

    pub(crate) fn render(&self, req: &PageRequest) -> Markup {
        let (key, is_required) = (self.key(), self.is_required);
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let (typed, default) =
            (req.field(&key), self.schema.get("default").filter(|it| !it.is_null()).map(plain));
        html! { label {
            span {
                span.mono { (self.name) }
                @if matches!(self.kind, Kind::Json) { small { " JSON" } }
                @if is_required { small { " " (req.t("required", "必填")) } }
            }
            @match &self.kind {
                // The HTML parser drops one line break at the start of a textarea.
                Kind::Text => textarea name=(key) rows="1" placeholder=[default] { "\n" (typed) },
                Kind::Json => textarea.mono name=(key) rows="2" required[is_required]
                    placeholder=[default] { (typed) },
                Kind::Integer | Kind::Number => input type="number" name=(key) value=(typed)
                    step=(if matches!(self.kind, Kind::Integer) { "1" } else { "any" })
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
