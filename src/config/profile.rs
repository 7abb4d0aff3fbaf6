//! `[profiles.NAME]`: what one kind of caller may see.

use serde::Deserialize;
use toml::Spanned;

use super::{Filter, Pattern, near_miss, problem::Report};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    allow: Option<Vec<Pattern>>,
    deny: Vec<Pattern>,
    /// Only tools that are annotated as read-only.
    pub read_only: bool,
    /// Servers whose resources are shown even though some of their tools are not.
    resources: Vec<Spanned<String>>,
}

impl Profile {
    pub fn filter(&self) -> Filter<'_> {
        Filter { allow: self.allow.as_deref(), deny: &self.deny }
    }

    pub fn grants_resources_of(&self, server: &str) -> bool {
        self.resources.iter().any(|name| name.get_ref() == server)
    }

    pub(super) fn validate<'s>(
        &self,
        servers: impl Iterator<Item = &'s str> + Clone,
        report: &mut Report,
    ) {
        for name in &self.resources {
            if !servers.clone().any(|server| server == name.get_ref()) {
                let fix = near_miss(name.get_ref(), servers.clone())
                    .map_or("list names from [servers]".into(), |near| {
                        format!("did you mean `{near}`?")
                    });
                report.add(name.span().start, format_args!("there is no server `{name}`"), fix);
            }
        }
    }
}
