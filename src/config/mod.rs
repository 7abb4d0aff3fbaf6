//! Reads `gateway.toml`, validates it and edits it.
//!
//! `sections` has a file for each table of the config, `values` has the value types that several
//! tables use, and `edit` changes the file.
//!
//! On a type that derives `JsonSchema`, doc comments become the descriptions that users see in
//! `mcpbay schema`. Notes for developers on those types are plain `//` comments.

mod edit;
mod loader;
mod location;
mod parse;
pub(crate) mod paths;
mod problem;
mod secrets;
mod sections;
#[cfg(test)]
mod tests;
mod values;

use std::{cell::RefCell, sync::Arc};

use anyhow::Context;
use indexmap::IndexMap;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;

pub(crate) use self::{
    edit::{Edit, document::remove_table, in_style_of, replace_file, switch, users},
    parse::{is_mangled_path, syntax_fix},
    problem::{Problem, Problems, Source, did_you_mean, near_miss},
    secrets::{looks_secret, secret_name_pattern},
    sections::{
        audit::Redaction,
        http::{Address, Http, Tls},
        launch::{ChildLaunch, Launch, RemoteLaunch, Transport, secrets_in_url},
        limits::Limits,
        oauth::{Algorithm, Grant, OAuth},
        oidc::{Oidc, Provider, SecureUrl},
        profile::{Mode, Profile},
        rule::{Condition, Rule},
        server::{BUILTIN_SERVER, Backend, ExposedName, LaunchError, Scope, Server, ToolOverride},
        store::Store,
        user::{Account, Expiry, LOCAL_USER, TokenHash, Users},
    },
    values::{
        host_pattern::{HostPattern, is_loopback},
        pattern::{Filter, Pattern},
        period::Period,
        rate::Rate,
        spanned::Spanned,
        template::{PROJECT_MARKER, Template, UserValue},
    },
};
use self::{
    loader::{Environment, Loader},
    problem::{Mistake, safe_to_quote},
    sections::{
        oidc::OidcEntry,
        server_entry::{ServerEntry, SysmonEntry},
        store::StoreEntry,
        user::UserEntry,
    },
    values::{scalar::Scalar, template::UNSET_VALUE},
};
pub use self::{location::Location, sections::audit::Audit};

/// The profile that applies when none is chosen.
pub(crate) const DEFAULT_PROFILE: &str = "default";

/// The validated settings of one version of the config file.
pub struct Config {
    pub source: Source,
    /// The enabled servers: sysmon, then the others in the file's order.
    pub servers: Vec<Arc<Server>>,
    pub profiles: IndexMap<String, Arc<Profile>>,
    pub users: Users,
    pub http: Http,
    pub oidc: Option<Oidc>,
    pub audit: Audit,
    /// The shared database. It is set only when the gateway is one of several replicas.
    pub store: Option<Store>,
    pub limits: Limits,
    /// The values in the config that must never be shown.
    pub secrets: Vec<String>,
    /// The environment variables that the file names, each with the value that was filled in.
    pub variables: Vec<(String, Option<String>)>,
}

// The whole file as it is written, before validation.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct File {
    servers: IndexMap<String, Spanned<ServerEntry>>,
    sysmon: SysmonEntry,
    profiles: IndexMap<String, Profile>,
    users: IndexMap<String, Spanned<UserEntry>>,
    http: Http,
    audit: Audit,
    store: StoreEntry,
    limits: Limits,
}

impl Source {
    /// Parses the config with the process's environment. It is an error if the config lacks one
    /// of the `profiles` that are to be served.
    pub fn parse_for<'p>(
        self,
        profiles: impl IntoIterator<Item = &'p str>,
    ) -> Result<Config, Problems> {
        let config = Config::parse(self, &|name| std::env::var(name).ok())?;
        let problem = |unknown| Problems(vec![Problem::in_file(&config.source.path, unknown)]);
        profiles
            .into_iter()
            .try_for_each(|it| config.profile(Some(it)).map(drop))
            .map_err(problem)?;
        Ok(config)
    }
}

impl Config {
    /// Parses and validates the config. The error lists every mistake, not only the first.
    pub fn parse(source: Source, environment: Environment) -> Result<Self, Problems> {
        let variables = RefCell::new(Vec::new());
        let lookup = |name: &str| {
            variables.borrow_mut().push_mut((name.to_owned(), environment(name))).1.clone()
        };
        let mut loader = Loader::new(&source, &lookup);
        let mut file: File = parse::deserialize_leniently(&mut loader);

        let mut servers = Vec::from_iter(file.sysmon.resolve());
        let has_sysmon = !servers.is_empty();
        for (name, entry) in &file.servers {
            let (offset, entry) = (entry.span().start, entry.get_ref());
            if has_sysmon && name == BUILTIN_SERVER {
                let fix = "rename this server, or set `enabled = false` under [sysmon]";
                loader.report(offset, "`sysmon` is the built-in server's name", fix);
            }
            servers.extend(entry.resolve(name, offset, &mut loader));
        }
        let profiles = file.profiles.into_iter().map(|(name, profile)| {
            let servers = file.servers.keys().map(String::as_str);
            let profile = profile.resolve(&name, servers, &mut loader);
            (name, Arc::new(profile))
        });
        let profiles = profiles.collect();
        let users = Users::resolve(file.users, &profiles, &mut loader);
        let oidc = file.http.oidc.take().and_then(|oidc| {
            OidcEntry::resolve(oidc, file.http.public_url.as_ref(), &profiles, &mut loader)
        });
        let store = file.store.resolve(&mut loader);
        loader.secrets.extend(store.as_ref().and_then(Store::password));
        let secrets = loader.finish()?;

        let File { http, audit, limits, .. } = file;
        let servers = servers.into_iter().map(Arc::new).collect();
        let variables = variables.into_inner();
        Ok(Self {
            source,
            variables,
            servers,
            profiles,
            users,
            http,
            oidc,
            audit,
            store,
            limits,
            secrets,
        })
    }

    /// Generates the file's JSON Schema in draft 7, which is the version that TOML editors support.
    pub fn json_schema() -> serde_json::Value {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().into()
    }

    /// Returns the config that is served when the file is invalid. Its only tool is
    /// `get_gateway_status`, which reports the mistakes.
    pub fn status_only(location: &Location, profile: Option<&str>) -> Self {
        let text = "sysmon.allow = ['get_gateway_status']".to_owned();
        let source = Source { path: location.path.clone(), text };
        let profiles = profile.map(|name| (name.to_owned(), Arc::default())).into_iter().collect();
        Self { profiles, ..Self::parse(source, &|_| None).expect("it is valid") }
    }

    /// Whether each HTTP request must be authenticated, because the config is meant for a team.
    pub fn requires_auth(&self) -> bool {
        let Http { auth, public_url, listen, .. } = &self.http;
        auth.is_some()
            || !self.users.is_empty()
            || self.oidc.is_some()
            || public_url.is_some()
            || !listen.0.ip().is_loopback()
    }

    /// Whether a caller could have this user name.
    pub fn may_have_user(&self, name: &str) -> bool {
        name == LOCAL_USER
            || self.users.named(name).is_some()
            || self.oidc.as_ref().is_some_and(|oidc| oidc.is_user_name(name))
    }

    /// Maps the name in each `${user:NAME}` to the servers that use it.
    pub fn servers_by_user_secret(&self) -> IndexMap<&str, Vec<&str>> {
        let mut servers = IndexMap::<_, Vec<_>>::new();
        for server in &self.servers {
            for name in server.backend.user_secrets() {
                servers.entry(name).or_default().push(server.name());
            }
        }
        servers.values_mut().for_each(Vec::dedup);
        servers
    }

    pub fn server(&self, name: &str) -> anyhow::Result<&Arc<Server>> {
        self.servers.iter().find(|server| server.name() == name).with_context(|| {
            let hint = did_you_mean(name, self.servers.iter().map(|server| server.name()));
            format!("there is no enabled server `{name}` in {}{hint}", self.source.path.display())
        })
    }

    /// Returns the named profile. Without a name, it returns the default profile if there is one.
    pub fn profile(&self, name: Option<&str>) -> anyhow::Result<Option<&Arc<Profile>>> {
        let Some(name) = name else { return Ok(self.profiles.get(DEFAULT_PROFILE)) };
        self.profiles.get(name).map(Some).with_context(|| {
            let hint = did_you_mean(name, self.profiles.keys().map(String::as_str));
            format!("there is no profile `{name}` in {}{hint}", self.source.path.display())
        })
    }
}
