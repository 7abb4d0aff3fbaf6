//! Converts a server entry of any host to a `[servers.NAME]` table.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::{
    Candidate, Origin, cherry,
    fields::{Fields, number},
    variables::{Translator, literal},
};
use crate::{
    config::Source,
    hosts::{Host, Members, json::add_unique, servers::readable_prefix},
};

pub(crate) const URL_KEYS: [&str; 4] = ["httpUrl", "url", "serverUrl", "baseUrl"];

/// Converts the entry that a host's file has under `key`.
pub(super) fn candidate(key: &str, entry: &Value, origin: Origin) -> Candidate {
    // Cherry Studio's keys are internal ids.
    let has_own_name = key.is_empty() || origin.host == Some(Host::CherryStudio);
    let named = entry["name"].as_str().filter(|_| has_own_name);
    let mut name = named.filter(|name| !name.trim().is_empty()).unwrap_or(key).trim().to_owned();
    let rest = Fields::of(entry);
    if name.is_empty() {
        name = readable_prefix("", &rest.0);
    }
    let is_own = |(name, value): &(&String, &Value)| !value.to_string().contains(*name);
    let own = entry["env"].as_object().into_iter().flatten().filter(is_own);
    let values = Translator::new(origin, own.map(|(name, _)| name.clone()).collect());

    let mut conversion = Conversion { origin, rest, table: Members::new(), values };
    let converted = conversion.run(&name).and_then(|()| validate(&name, &conversion.table));
    let Conversion { table, values, .. } = conversion;
    let notes = values.notes.into_iter().filter(|_| converted.is_ok()).collect();
    Candidate { name, host: origin.host, settings: converted.map(|()| table), notes }
}

/// Validates one server alone, so that a bad entry does not prevent the import of the others.
fn validate(name: &str, table: &Members) -> Result<()> {
    let file = json!({ "sysmon": { "enabled": false }, "servers": { name: table } });
    let text = toml::to_string(&file)?;
    let loaded = Source { path: "gateway.toml".into(), text }.parse_allowing_unset();
    loaded.map(drop).map_err(|mut problems| anyhow!(problems.0.remove(0).what))
}

/// The state of converting one entry.
struct Conversion<'a> {
    origin: Origin<'a>,
    /// The keys of the entry that have not been converted yet.
    rest: Fields,
    table: Members,
    values: Translator<'a>,
}

impl Conversion<'_> {
    fn run(&mut self, name: &str) -> Result<()> {
        let kind = self.rest.text(&["type", "transport", "transportType"])?.unwrap_or_default();
        if matches!(&*kind, "inMemory" | "inProcess") {
            bail!("it is built into Cherry Studio, and runs nowhere else");
        }
        let is_remote = kind == "sse" || kind.to_lowercase().contains("http");
        match (self.rest.text(&["command"])?, self.rest.text(&URL_KEYS)?) {
            (_, Some(url)) if is_remote => self.remote(&url, &kind)?,
            (Some(command), _) => self.child(command.trim())?,
            (None, Some(url)) => self.remote(&url, &kind)?,
            (None, None) => bail!("it has neither a command nor a URL"),
        }
        self.timeouts()?;
        self.tools()?;

        let is_off = self.rest.flag("disabled")? == Some(true)
            || [self.rest.flag("enabled")?, self.rest.flag("isActive")?].contains(&Some(false))
            || self.origin.excludes(name);
        if is_off || self.origin.project.is_some() || self.values.lacks_project {
            self.set("enabled", false);
        }
        if let Some(project) = self.origin.project {
            let project = project.display();
            self.add_note(format!("it is disabled, because it served only the project {project}"));
        }
        let unused = self.rest.unused_keys();
        if !unused.is_empty() {
            self.add_note(format!("not carried over: {}", unused.join(", ")));
        }
        Ok(())
    }

    fn child(&mut self, command: &str) -> Result<()> {
        let program = self.values.destination(command);
        self.set("command", program);
        let args = self.rest.list(&["args"])?.unwrap_or_default();
        let args: Vec<_> = args.iter().map(|arg| self.values.value(arg)).collect();

        let project = self.origin.project.map(|project| literal(&project.to_string_lossy()));
        let cwd = self.rest.text(&["cwd"])?.map(|cwd| self.values.destination(&cwd));
        let cwd = match (cwd, project) {
            (Some(cwd), Some(project)) if !cwd.starts_with(['$', '~']) => {
                Some(Path::new(&project).join(cwd).to_string_lossy().into_owned())
            }
            (cwd, project) => cwd.or(project),
        };
        // A relative path changes its meaning, because the host chose the working folder before.
        let is_relative = |path: &str| matches!(path.split(['/', '\\']).next(), Some("." | ".."));
        let has_relative_path = match &cwd {
            Some(cwd) => is_relative(cwd),
            None => is_relative(command) || args.iter().any(|arg| is_relative(arg)),
        };
        if has_relative_path {
            self.add_note("a relative path now starts from gateway.toml's folder; set `cwd`");
        }
        self.table.extend((!args.is_empty()).then(|| ("args".into(), args.into())));
        self.table.extend(cwd.map(|cwd| ("cwd".into(), cwd.into())));
        self.environment(command)
    }

    fn environment(&mut self, command: &str) -> Result<()> {
        let mut env = self.translated("env")?;
        let mirrored = cherry::mirror_variables(command);
        if !mirrored.is_empty()
            && let Some(mirror) = self.rest.text(&["registryUrl"])?
        {
            env.extend(mirrored.iter().map(|&name| (name.into(), literal(&mirror).into())));
        }
        // `NAME = "${NAME}"` becomes `inherit_env`. Like the host, that passes the variable on if
        // it is set, whereas `${NAME}` would require it.
        let mut inherited = self.rest.list(&["env_vars"])?.unwrap_or_default();
        env.retain(|name, value| {
            let is_passed_on = *value == format!("${{{name}}}");
            inherited.extend(is_passed_on.then(|| name.clone()));
            !is_passed_on
        });
        self.table.extend((!env.is_empty()).then(|| ("env".into(), env.into())));
        add_unique(&mut self.table, "inherit_env", inherited);
        Ok(())
    }

    fn remote(&mut self, url: &str, kind: &str) -> Result<()> {
        let url = self.values.destination(url.trim());
        let mut headers = self.translated("headers")?;
        headers.extend(self.translated("http_headers")?);
        for (name, variable) in self.rest.pairs("env_http_headers")? {
            headers.insert(name, format!("${{{variable}}}").into());
        }
        if let Some(variable) = self.rest.text(&["bearer_token_env_var"])? {
            headers.insert("Authorization".into(), format!("Bearer ${{{variable}}}").into());
        }
        self.set("url", url);
        self.table.extend((kind == "sse").then(|| ("transport".into(), "sse".into())));
        self.table.extend((!headers.is_empty()).then(|| ("headers".into(), headers.into())));
        Ok(())
    }

    fn timeouts(&mut self) -> Result<()> {
        let per_second = match (self.origin.host, self.rest.0.get("timeout").and_then(number)) {
            (Some(Host::CherryStudio), _) | (None, Some(..1000.0)) => Some(1.0),
            (Some(_), _) | (None, None | Some(10_000.0..)) => Some(1000.0),
            // The unit could be seconds or milliseconds, so the key is left and reported.
            (None, Some(_)) => None,
        };
        let fixed = [
            ("tool_timeout_sec", "timeout", 1.0),
            ("startup_timeout_ms", "start_timeout", 1000.0),
            ("startup_timeout_sec", "start_timeout", 1.0),
        ];
        let plain = per_second.map(|per_second| ("timeout", "timeout", per_second));
        for (host_key, key, per_second) in fixed.into_iter().chain(plain) {
            let Some(value) = self.rest.0.shift_remove(host_key) else { continue };
            let seconds =
                number(&value).context(format!("`{host_key}` should be a number"))? / per_second;
            if seconds > 0.0 {
                self.set(key, seconds.ceil() as u32);
            }
        }
        Ok(())
    }

    fn tools(&mut self) -> Result<()> {
        if let Some(allowed) = self.rest.list(&["includeTools", "enabled_tools"])? {
            self.set("allow", allowed);
        }
        let denied = self.rest.list(&["disabledTools", "excludeTools", "disabled_tools"])?;
        let mut asked = self.rest.list(&["disabledAutoApproveTools"])?.unwrap_or_default();
        if self.rest.0.get("default_tools_approval_mode").is_some_and(|mode| mode == "prompt") {
            self.rest.0.shift_remove("default_tools_approval_mode");
            asked.push("*".into());
        }
        if let Some(Value::Object(tools)) = self.rest.0.get_mut("tools") {
            tools.retain(|name, tool| {
                let is_asked = tool["approval_mode"] == "prompt";
                asked.extend(is_asked.then(|| name.clone()));
                !is_asked
            });
        }
        for (key, names) in [("deny", denied.unwrap_or_default()), ("confirm", asked)] {
            let pattern = |name: String| cherry::tool_pattern(&name).unwrap_or(name.trim().into());
            add_unique(&mut self.table, key, names.into_iter().map(pattern));
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.table.insert(key.into(), value.into());
    }

    fn add_note(&mut self, note: impl Into<String>) {
        self.values.notes.insert(note.into());
    }

    /// Takes the name-value pairs at `key`, and translates the placeholders in the values.
    fn translated(&mut self, key: &str) -> Result<Members> {
        let pairs = self.rest.pairs(key)?.into_iter();
        Ok(pairs.map(|(name, value)| (name, self.values.value(&value).into())).collect())
    }
}
