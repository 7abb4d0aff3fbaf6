//! Checks a call's arguments against its rules. An argument that is ambiguous fails the check.

use std::{
    cmp::Ordering,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Error, Result, anyhow};
use serde_json::{Number, Value};

use super::{paths, urls};
use crate::{
    config::{Condition, Rule, Template, paths::expand_home},
    store::State,
    wire::{Json, Object},
};

/// The facts about a call that are needed to check an `under` condition.
pub(crate) struct RuleContext<'a> {
    /// The config's folder, which is the base of relative folders.
    pub base: &'a Path,
    pub state: &'a State,
    /// The user whose folder `${user_dir}` refers to.
    pub user: &'a str,
    /// Whether the server sees this machine's files.
    pub is_local: bool,
}

/// The way in which an argument breaks a rule.
enum Violation<'r> {
    Missing,
    Ambiguous(&'r str),
    Unmet,
}

/// Checks the arguments in `params` against `rules`. The error tells the model what is allowed.
pub(crate) fn check_arguments(
    rules: &[Arc<Rule>],
    params: &Object,
    context: &RuleContext,
) -> Result<()> {
    let mut rules = rules.iter().filter(|rule| !rule.conditions.is_empty()).peekable();
    let arguments = rules.peek().and_then(|_| params.object("arguments")).unwrap_or_default();
    rules.try_for_each(|rule| {
        let test = |value: &Json| rule.conditions.iter().all(|one| context.meets(one, value));
        check_path(&arguments, &rule.argument, &test).map_err(|how| context.explain(rule, how))
    })
}

/// Whether checking these rules may have to wait for the disk.
pub(crate) fn reads_disk(rules: &[Arc<Rule>]) -> bool {
    let mut conditions = rules.iter().flat_map(|rule| &rule.conditions);
    conditions.any(|condition| matches!(condition, Condition::Under(_)))
}

/// Returns every way to split `path` into a key and a path within that key's value. A dot usually
/// goes one level deeper, but it may also be part of a key.
pub(super) fn key_splits(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let splits = path.match_indices('.').map(|(at, _)| (&path[..at], Some(&path[at + 1..])));
    splits.chain([(path, None)])
}

/// Checks that `path` leads to at least one value, and that every such value is allowed. The depth
/// of recursion depends on the dots in the rule, and never on the arguments.
fn check_path<'r>(
    object: &Object,
    path: &'r str,
    test: &impl Fn(&Json) -> bool,
) -> Result<(), Violation<'r>> {
    let mut outcome = Err(Violation::Missing);
    for (key, rest) in key_splits(path) {
        if object.ambiguous(&[key]).is_some() {
            return Err(Violation::Ambiguous(key));
        }
        for value in object.get(key).into_iter().flat_map(Json::leaves) {
            // Many servers take an empty list to mean everything.
            if value.as_bytes().starts_with(b"[") {
                return Err(Violation::Missing);
            }
            match rest {
                Some(rest) => check_path(&value.object().ok_or(Violation::Missing)?, rest, test)?,
                None => test(&value).then_some(()).ok_or(Violation::Unmet)?,
            }
            outcome = Ok(());
        }
    }
    outcome
}

impl RuleContext<'_> {
    fn meets(&self, condition: &Condition, value: &Json) -> bool {
        let text_is = |test: &dyn Fn(&str) -> bool| value.text().is_some_and(|text| test(&text));
        match condition {
            Condition::Hosts(hosts) => text_is(&|text| {
                urls::unambiguous(text).is_some_and(|url| hosts.iter().any(|it| it.matches(&url)))
            }),
            Condition::Under(folders) => text_is(&|text| {
                self.folders(folders).any(|folder| paths::is_under(text, &folder, self.is_local))
            }),
            Condition::OneOf(choices) => choices.iter().any(|choice| match choice {
                Value::String(choice) => text_is(&|text| text == choice),
                Value::Number(choice) => compare(value, choice) == Some(Ordering::Equal),
                boolean => value.decode::<bool>().is_some_and(|value| *boolean == value),
            }),
            Condition::Matches(expression) => text_is(&|text| expression.anchored.is_match(text)),
            Condition::Min(min) => compare(value, min).is_some_and(Ordering::is_ge),
            Condition::Max(max) => compare(value, max).is_some_and(Ordering::is_le),
        }
    }

    fn folders(&self, folders: &[Template]) -> impl Iterator<Item = PathBuf> {
        let own = |_: &_| self.state.user_folder(self.user).map(|own| own.display().to_string());
        let filled = folders.iter().filter_map(move |folder| folder.fill(own).ok());
        filled.map(|folder| match PathBuf::from(expand_home(&folder)) {
            // On Windows, joining would give a remote server's `/data` a drive.
            rooted if rooted.has_root() => rooted,
            relative => self.base.join(relative),
        })
    }

    fn explain(&self, rule: &Rule, violation: Violation) -> Error {
        let argument = &rule.argument;
        let problem = match violation {
            Violation::Missing => format!("`{argument}` is missing or empty"),
            Violation::Ambiguous(key) => format!("`{key}` is repeated, or spelled in another case"),
            Violation::Unmet => format!("this `{argument}` is not allowed"),
        };
        let requirements: Vec<_> = rule.conditions.iter().map(|one| self.describe(one)).collect();
        anyhow!("Refused by a rule: {problem}. It must be {}", requirements.join(", and "))
    }

    fn describe(&self, condition: &Condition) -> String {
        match condition {
            Condition::Hosts(hosts) => {
                format!("a plain http(s) URL, without user@, on one of the hosts {}", list(hosts))
            }
            Condition::Under(folders) => {
                let folders = self.folders(folders).map(|folder| folder.display().to_string());
                format!("an absolute path that stays within one of the folders {}", list(folders))
            }
            Condition::OneOf(choices) => format!("one of {}", list(choices)),
            Condition::Matches(expression) => {
                format!("a string that matches the regular expression {}", expression.pattern)
            }
            Condition::Min(min) => format!("a number of at least {min}"),
            Condition::Max(max) => format!("a number of at most {max}"),
        }
    }
}

/// Compares a value with a number, or returns `None` if the order is uncertain. Integers are
/// compared exactly, because ids can be too large for a float to tell apart.
fn compare(value: &Json, bound: &Number) -> Option<Ordering> {
    let value = value.as_str();
    if let (Ok(value), Some(bound)) = (value.parse::<i128>(), bound.as_i128()) {
        return Some(value.cmp(&bound));
    }
    let rounded = value.parse::<f64>().ok()?;
    let order = rounded.partial_cmp(&bound.as_f64()?)?;
    let is_exact = rounded.abs() < (1_u64 << f64::MANTISSA_DIGITS) as f64;
    (order.is_ne() || is_exact).then_some(order)
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}
