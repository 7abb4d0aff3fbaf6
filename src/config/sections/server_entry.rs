//! The `[servers.NAME]` and `[sysmon]` sections as they are written, and their validation.

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    config::{
        BUILTIN_SERVER, Backend, ChildLaunch, Launch, LaunchError, Loader, Mistake, OAuth,
        PROJECT_MARKER, Pattern, Period, RemoteLaunch, Scalar, Scope, Server, Spanned, Template,
        ToolOverride, Transport, looks_secret,
    },
    wire::Revision,
};

/// A value as it is written in the file, before its `${…}` are parsed.
type RawValue = Spanned<Scalar>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerEntry {
    command: Option<RawValue>,
    args: Vec<RawValue>,
    env: IndexMap<String, RawValue>,
    cwd: Option<RawValue>,
    inherit_env: Vec<String>,
    url: Option<RawValue>,
    headers: IndexMap<String, RawValue>,
    transport: Option<Transport>,
    proxy: Option<RawValue>,
    oauth: Option<Box<OAuth<RawValue>>>,
    enabled: Option<bool>,
    timeout: Option<Period>,
    start_timeout: Option<Period>,
    idle_timeout: Option<Period>,
    keep_alive: bool,
    /// Withhold a new or changed tool until `mcpbay approve` has accepted it.
    pin: bool,
    scope: Scope,
    roots: bool,
    /// Offer the server only to hosts in or below these folders, such as "~/code/*".
    projects: Option<Vec<String>>,
    protocol: Option<Revision>,
    prefix: Option<String>,
    allow: Option<Spanned<Vec<Pattern>>>,
    deny: Vec<Pattern>,
    confirm: Vec<Pattern>,
    tools: IndexMap<String, Spanned<ToolOverride>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SysmonEntry {
    enabled: Option<bool>,
    prefix: Option<String>,
    allow: Option<Spanned<Vec<Pattern>>>,
    deny: Vec<Pattern>,
}

impl SysmonEntry {
    pub(crate) fn resolve(&self) -> Option<Server> {
        let Self { enabled, prefix, allow, deny } = self.clone();
        let entry = ServerEntry { enabled, prefix, allow, deny, ..ServerEntry::default() };
        entry.server(BUILTIN_SERVER, 0, Ok(Launch::Sysmon))
    }
}

impl ServerEntry {
    /// Validates the server, and collects its secrets. Returns `None` if the server is disabled, or
    /// if it is invalid, in which case the problem is reported.
    pub(crate) fn resolve(&self, name: &str, offset: usize, loader: &mut Loader) -> Option<Server> {
        let report_mistake = |(what, fix): Mistake, loader: &mut Loader| {
            loader.report_table(offset, format!("server `{name}` {what}"), fix);
        };
        let raw = self.launch(loader.source.folder().to_owned());
        let raw = raw.map_err(|mistake| report_mistake(mistake, loader)).ok()?;

        // Every value is resolved before any failure is acted on, so that all are reported.
        let mut unset = Vec::new();
        let templates = raw.map(|value| Template::resolve(value, &mut unset, loader));
        let Ok(launch) = templates.try_map(|template| template.clone().ok_or(())) else {
            return self.server(name, offset, Err(LaunchError(unset)));
        };
        if let Some(mistake) = launch.find_mistake(self.scope) {
            report_mistake(mistake, loader);
        }

        let variables: Vec<_> = launch.values().into_iter().flat_map(Template::variables).collect();
        let secret_variables = variables.iter().filter(|(name, _)| looks_secret(name));
        loader.secrets.extend(secret_variables.map(|(_, value)| value.to_string()));
        let sample = launch.map(|it| it.fill_with("").replace(PROJECT_MARKER, ""));
        loader.secrets.extend(sample.secrets());
        if let (Launch::Remote(remote), Some(url)) = (&sample, &self.url)
            && let Err(why) = remote.request_parts()
        {
            // A bad value that comes from the environment fails only this server.
            let problem = loader.source.problem(url.span().start, why, "");
            if !variables.is_empty() {
                return self.server(name, offset, Err(LaunchError(vec![problem])));
            }
            loader.push(problem);
        }
        self.server(name, offset, Ok(launch))
    }

    /// Decides whether the server is a child or remote. `base` is the config's folder.
    fn launch(&self, base: PathBuf) -> Result<Launch<RawValue>, Mistake> {
        let pairs = |map: &IndexMap<String, RawValue>| map.clone().into_iter().collect();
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
        launch: Result<Launch<Template>, LaunchError>,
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
            projects: self.projects.clone(),
            allow: self.allow.clone(),
            deny: self.deny.clone(),
            confirm: self.confirm.clone(),
            tools: self.tools.clone(),
            is_pinned: self.pin,
            timeout: self.timeout.unwrap_or(Period::seconds(300)),
        })
    }
}
