//! The `[[profiles.NAME.rules]]` sections, which restrict the arguments or the call rate of tools.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Number, Value};

use crate::config::{HostPattern, Loader, Pattern, Rate, Scalar, Spanned, Template, UserValue};

/// A validated rule for the tools that match `tool`.
#[derive(Debug)]
pub struct Rule {
    pub tool: Pattern,
    /// The path of the argument: its keys joined by dots. It is empty if there are no conditions.
    pub argument: String,
    pub conditions: Vec<Condition>,
    pub rate_limit: Option<Rate>,
}

/// A requirement on the value of an argument.
#[derive(Debug)]
pub enum Condition {
    Hosts(Vec<HostPattern>),
    Under(Vec<Template>),
    OneOf(Vec<Value>),
    Matches(Expression),
    Min(Number),
    Max(Number),
}

impl Rule {
    /// Whether the rule applies to this tool. Both of the tool's names are checked, so that
    /// renaming the tool does not remove the rule.
    pub fn covers(&self, full_name: &str, exposed: &str) -> bool {
        self.tool.matches_either(full_name, exposed)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RuleEntry {
    tool: Option<Pattern>,
    argument: String,
    hosts: Option<Vec<HostPattern>>,
    under: Option<Vec<Spanned<Scalar>>>,
    one_of: Option<Vec<Choice>>,
    matches: Option<Expression>,
    min: Option<Number>,
    max: Option<Number>,
    rate_limit: Option<Rate>,
}

impl RuleEntry {
    /// Validates the rule. If it is invalid, this reports the problem and returns `None`.
    pub(crate) fn resolve(
        entry: Spanned<Self>,
        profile: &str,
        loader: &mut Loader,
    ) -> Option<Rule> {
        let offset = entry.span().start;
        let Self { tool, argument, hosts, under, one_of, matches, min, max, rate_limit } =
            entry.into_inner();
        let bound = |number: &Option<Number>| number.as_ref().and_then(Number::as_f64);
        let is_min_above_max = bound(&min).zip(bound(&max)).is_some_and(|(min, max)| min > max);
        let under =
            under.map(|folders| folders.iter().filter_map(|raw| folder(raw, loader)).collect());
        let conditions = [
            hosts.map(Condition::Hosts),
            under.map(Condition::Under),
            one_of.map(|all| Condition::OneOf(all.into_iter().map(|choice| choice.0).collect())),
            matches.map(Condition::Matches),
            min.map(Condition::Min),
            max.map(Condition::Max),
        ];
        let conditions: Vec<_> = conditions.into_iter().flatten().collect();
        let is_path = !argument.split('.').any(str::is_empty) && !argument.contains(['[', '*']);
        let (what, fix) = match tool {
            None => ("has no `tool`", r#"add one such as tool = "fetch__fetch""#),
            _ if conditions.is_empty() && (rate_limit.is_none() || !argument.is_empty()) => {
                ("demands nothing", "add `hosts`, `under`, `one_of`, `matches`, `min` or `max`")
            }
            _ if !conditions.is_empty() && !is_path => {
                ("names no `argument`", r#"write "url", or "pages.url" for a nested one or a list"#)
            }
            _ if is_min_above_max => ("has a `min` above its `max`", "swap them"),
            Some(tool) => {
                let rate_limit = rate_limit.map(|rate| rate.with_id((profile, tool.to_string())));
                return Some(Rule { tool, argument, conditions, rate_limit });
            }
        };
        loader.report_table(offset, format_args!("this rule {what}"), fix);
        None
    }
}

/// Parses one folder of `under`, and reports a folder that would defeat the rule.
fn folder(raw: &Spanned<Scalar>, loader: &mut Loader) -> Option<Template> {
    let offset = raw.span().start;
    let template = Template::resolve_required(raw, loader)?;
    let only_folder = |what: &UserValue| (*what == UserValue::Folder).then(String::new).ok_or(());
    if template.fill(only_folder).is_err() {
        loader.report(offset, "a user could choose this folder", "use ${user_dir}");
    }
    // With an empty variable, `${DATA}/` would be the root folder.
    if template.fill_with("/").is_empty() || template.variables().any(|(_, it)| it.is_empty()) {
        loader.report(offset, "this folder, or a variable in it, is empty", "");
    }
    Some(template)
}

// One value of `one_of`: a string, a number or a boolean.
#[derive(Deserialize, JsonSchema)]
#[schemars(with = "Scalar")]
#[serde(try_from = "toml::Value")]
struct Choice(Value);

impl TryFrom<toml::Value> for Choice {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let value = serde_json::to_value(value).unwrap_or_default();
        let is_plain = value.is_string() || value.is_number() || value.is_boolean();
        is_plain.then_some(Self(value)).ok_or("list texts in quotes, numbers, true or false")
    }
}

/// A regular expression that must match the whole text.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Expression {
    pub pattern: String,
    pub anchored: Regex,
}

impl TryFrom<String> for Expression {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        // Compile the expression alone first, because `a)|(b` would escape the anchors.
        Regex::new(&pattern)?;
        Ok(Self { anchored: Regex::new(&format!(r"\A(?:{pattern})\z"))?, pattern })
    }
}
