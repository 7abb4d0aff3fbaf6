//! The `[servers.NAME]` and `[sysmon]` sections as they are written, and their validation.

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Backend, ChildLaunch, Environment, Launch, OAuth, Pattern, Period, RemoteLaunch, Scope, Server,
    Spanned, Template, ToolOverride, Transport, looks_secret,
    parse::{WINDOWS_PATH_FIX, is_mangled_path},
    problem::{Problem, Report, quotable},
    template::{Scalar, Unfilled},
};
use crate::wire::Revision;

type Written = Spanned<Scalar>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerEntry {
    command: Option<Written>,
    args: Vec<Written>,
    env: IndexMap<String, Written>,
    cwd: Option<Written>,
    inherit_env: Vec<String>,
    url: Option<Written>,
    headers: IndexMap<String, Written>,
    transport: Option<Transport>,
    proxy: Option<Written>,
    oauth: Option<Box<OAuth<Written>>>,
    enabled: Option<bool>,
    timeout: Option<Period>,
    start_timeout: Option<Period>,
    idle_timeout: Option<Period>,
    keep_alive: bool,
    /// Withhold a new or changed tool until `mcpbay approve` has accepted it.
    pin: bool,
    scope: Scope,
    roots: bool,
    protocol: Option<Revision>,
    prefix: Option<String>,
    allow: Option<Spanned<Vec<Pattern>>>,
    deny: Vec<Pattern>,
    confirm: Vec<Pattern>,
    tools: IndexMap<String, Spanned<ToolOverride>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SysmonEntry {
    enabled: Option<bool>,
    prefix: Option<String>,
    allow: Option<Spanned<Vec<Pattern>>>,
    deny: Vec<Pattern>,
}

impl SysmonEntry {
    pub fn resolve(&self) -> Option<Server> {
        let Self { enabled, prefix, allow, deny } = self.clone();
        let entry = ServerEntry { enabled, prefix, allow, deny, ..ServerEntry::default() };
        entry.server("sysmon", 0, Ok(Launch::Sysmon))
    }
}

impl ServerEntry {
    /// Validates the server, and adds its secrets to `secrets`. Returns `None` if the server is
    /// disabled, or if it is invalid, in which case the problem is reported.
    pub fn resolve(
        &self,
        name: &str,
        offset: usize,
        environment: Environment,
        secrets: &mut Vec<String>,
        report: &mut Report,
    ) -> Option<Server> {
        let written = self.launch(report.source.folder().to_owned());
        // A key that was cut out as a mistake is not missing as well.
        let is_damaged = report.damaged_tables.contains(&offset);
        let mut refuse =
            |what: &str, fix: &str| report.add(offset, format!("server `{name}` {what}"), fix);
        let written = written
            .map_err(|(what, fix)| {
                if !is_damaged {
                    refuse(what, fix)
                }
            })
            .ok()?;

        let mut unset = Vec::new();
        let templates =
            written.try_map(|value| Ok::<_, ()>(template(value, environment, &mut unset, report)));
        let Ok(launch) = templates.ok()?.try_map(|template| template.clone().ok_or(())) else {
            let unset: Vec<_> = unset.iter().map(Problem::to_string).collect();
            return self.server(name, offset, Err(unset.join("\n")));
        };

        if let Some((what, fix)) = launch.flaw(self.scope).filter(|_| !is_damaged) {
            report.add(offset, format!("server `{name}` {what}"), fix);
        }

        let variables: Vec<_> = launch.values().into_iter().flat_map(Template::variables).collect();
        let secret_variables = variables.iter().filter(|(name, _)| looks_secret(name));
        secrets.extend(secret_variables.map(|(_, value)| value.to_string()));
        let sample =
            launch.try_map(|template| template.fill(|_| Ok::<_, ()>(String::new()))).ok()?;
        secrets.extend(sample.secrets());
        if let (Launch::Remote(remote), Some(url)) = (&sample, &self.url)
            && let Err(why) = remote.request_parts()
        {
            // A bad value that comes from the environment fails only this server.
            let problem = report.source.problem(url.span().start, &why, "");
            if !variables.is_empty() {
                return self.server(name, offset, Err(problem.to_string()));
            }
            report.add(url.span().start, why, "");
        }
        self.server(name, offset, Ok(launch))
    }

    /// Decides whether the server is a child or remote. `base` is the config's folder.
    fn launch(&self, base: PathBuf) -> Result<Launch<Written>, (&'static str, &'static str)> {
        let pairs = |map: &IndexMap<String, Written>| map.clone().into_iter().collect();
        let is_child = !self.args.is_empty()
            || !self.env.is_empty()
            || self.cwd.is_some()
            || !self.inherit_env.is_empty();
        let is_remote =
            !self.headers.is_empty() || self.transport.is_some() || self.oauth.is_some();
        match (self.command.clone(), self.url.clone()) {
            (Some(_), Some(_)) => Err(("has both `command` and `url`", "remove one of them")),
            (None, None) => Err(("has neither `command` nor `url`", "add one of them")),
            (Some(_), None) if is_remote => Err((
                "is a program, so `headers`, `transport` and `oauth` do not apply",
                "pass it secrets in `env`",
            )),
            (None, Some(_)) if is_child => Err((
                "is remote, so `args`, `env`, `cwd` and `inherit_env` do not apply",
                "pass it secrets in `headers`",
            )),
            (Some(command), None) => Ok(Launch::Child(ChildLaunch {
                command,
                args: self.args.clone(),
                env: pairs(&self.env),
                cwd: self.cwd.clone(),
                inherit_env: self.inherit_env.clone(),
                proxy: self.proxy.clone(),
                base,
            })),
            (None, Some(url)) => Ok(Launch::Remote(RemoteLaunch {
                url,
                headers: pairs(&self.headers),
                transport: self.transport,
                oauth: self.oauth.clone(),
                proxy: self.proxy.clone(),
            })),
        }
    }

    /// Builds the server with the defaults filled in, or returns `None` if it is disabled.
    fn server(
        &self,
        name: &str,
        offset: usize,
        launch: Result<Launch<Template>, String>,
    ) -> Option<Server> {
        self.enabled.unwrap_or(true).then(|| Server {
            backend: Arc::new(Backend {
                name: name.into(),
                launch,
                scope: self.scope,
                roots: self.roots,
                protocol: self.protocol,
                start_timeout: self.start_timeout.unwrap_or(Period::seconds(120)),
                idle_timeout: self.idle_timeout,
                keep_alive: self.keep_alive,
            }),
            offset,
            prefix: self.prefix.clone(),
            allow: self.allow.clone(),
            deny: self.deny.clone(),
            confirm: self.confirm.clone(),
            tools: self.tools.clone(),
            is_pinned: self.pin,
            timeout: self.timeout.unwrap_or(Period::seconds(300)),
        })
    }
}

/// For a value that nothing can do without, in which an unset variable is a mistake like any other.
pub(super) fn required_template(
    value: &Written,
    environment: Environment,
    report: &mut Report,
) -> Option<Template> {
    let mut unset = Vec::new();
    let template = template(value, environment, &mut unset, report);
    unset.into_iter().for_each(|problem| report.push(problem));
    template
}

/// `None` if a variable is not set, which is added to `unset`, or if the value is invalid.
fn template(
    value: &Written,
    environment: Environment,
    unset: &mut Vec<Problem>,
    report: &mut Report,
) -> Option<Template> {
    let offset = value.span().start;
    let spelled = &report.source.text[value.span()];
    if is_mangled_path(spelled) && !report.lines().contains(&report.source.line(offset)) {
        report.add(offset, "a backslash in double quotes starts an escape", WINDOWS_PATH_FIX);
    }
    // A bare `3.10` is a version, and not the number 3.1.
    let text = if spelled.starts_with(['"', '\'']) { &value.get_ref().0 } else { spelled };
    match Template::parse(text, environment) {
        Ok(template) => return Some(template),
        Err(Unfilled::Unset(name)) => {
            // Someone may have put the token itself between the braces.
            let name = if name.contains(char::is_lowercase) { quotable(&name) } else { &name };
            let what = format!("the variable {name} is not set");
            let fix = format!(
                "set it where the gateway is started, or give a default: ${{{name}:-value}}"
            );
            unset.push(report.source.problem(offset, what, fix));
        }
        Err(Unfilled::Malformed) => {
            let fix = "write ${NAME}, ${NAME:-default} or ${user:NAME}; $${ stands for a plain ${";
            report.add(offset, "this ${…} is not a variable", fix);
        }
    }
    None
}
