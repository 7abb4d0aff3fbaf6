//! Reads `gateway.toml`, validates it and edits it.
//!
//! `sections` has a file for each table of the config, `values` has the value types that several
//! tables use, and `edit` changes the file.
//!
//! On a type that derives `JsonSchema`, doc comments become the descriptions that users see in
//! `mcpbay schema`. Notes for developers on those types are plain `//` comments.

mod audit;
mod document;
mod edit;
mod host;
mod http;
mod launch;
mod limits;
mod oauth;
mod oidc;
mod parse;
pub mod paths;
mod pattern;
mod period;
mod problem;
mod profile;
mod rate;
pub mod roster;
mod rule;
mod schema;
mod secrets;
mod server;
mod server_entry;
mod store;
pub mod switch;
mod template;
mod user;

use std::{fs, io, path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    audit::{Audit, Redaction},
    document::remove_table,
    edit::{Edit, in_style_of, replace_file},
    host::{HostPattern, is_loopback},
    http::{Address, Http, Tls},
    launch::{ChildLaunch, Launch, RemoteLaunch, Transport, secrets_in_url},
    limits::Limits,
    oauth::{Algorithm, Grant, OAuth},
    oidc::{Oidc, Provider, SecureUrl},
    parse::{is_mangled_path, syntax_fix},
    pattern::{Filter, Pattern},
    period::Period,
    problem::{Problem, Problems, Source, did_you_mean, near_miss},
    profile::{Mode, Profile},
    rate::Rate,
    rule::{Condition, Rule},
    schema::Spanned,
    secrets::{looks_secret, secret_name_pattern},
    server::{Backend, ExposedName, Scope, Server, ToolOverride},
    store::Store,
    template::{Personal, Template},
    user::{Account, Expiry, LOCAL_USER, TokenHash, Users},
};
use self::{
    oidc::OidcEntry,
    problem::Report,
    server_entry::{ServerEntry, SysmonEntry},
    store::StoreEntry,
    user::UserEntry,
};

/// The profile that applies when none is chosen.
pub const DEFAULT_PROFILE: &str = "default";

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

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The location of the config file.
#[derive(Clone, Debug)]
pub struct Location {
    pub path: PathBuf,
    /// Whether this is the default path. Unlike a file that the user named, it may be missing.
    pub is_default: bool,
}

impl Location {
    /// Uses the `named` file, or else the one in the platform's config folder. The working folder
    /// is never searched, because hosts start the gateway inside untrusted checkouts.
    pub fn find(named: Option<PathBuf>) -> io::Result<Self> {
        Ok(match named {
            Some(path) => Self { path: paths::absolute(&path)?, is_default: false },
            None => Self { path: paths::config_dir()?.join("gateway.toml"), is_default: true },
        })
    }

    pub fn read(&self) -> Result<Source, Problems> {
        let text = match fs::read_to_string(&self.path) {
            Ok(text) => Ok(text),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound if self.is_default => Ok(String::new()),
                io::ErrorKind::InvalidData => Err("it is not UTF-8; save it as UTF-8".to_owned()),
                _ => Err(error.to_string()),
            },
        };
        let unreadable = |why| Problems(vec![Problem::in_file(&self.path, why)]);
        Ok(Source { path: self.path.clone(), text: text.map_err(unreadable)? })
    }

    /// Reads and parses the file. See [`Source::parse_for`].
    pub fn load_for(&self, profile: Option<&str>) -> Result<Config, Problems> {
        self.read()?.parse_for(profile)
    }

    /// Loads only the `[store]` setting, so that the audit log can be read while the config is
    /// invalid. It fails only if the invalid file may name a store, which would then hold the log.
    pub fn load_store(&self) -> Result<Option<Store>, Problems> {
        let names_store = |line: &str| {
            line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#').starts_with("store")
        };
        match self.load() {
            Err(_) if !self.read()?.text.lines().any(names_store) => Ok(None),
            loaded => loaded.map(|config| config.store),
        }
    }

    pub fn load(&self) -> Result<Config, Problems> {
        self.load_for(None)
    }
}

impl Source {
    /// Parses the config with the process's environment. It is an error if the config lacks the
    /// `profile` that is to be served.
    pub fn parse_for(self, profile: Option<&str>) -> Result<Config, Problems> {
        let config = Config::parse(self, &|name| std::env::var(name).ok())?;
        let problem = |unknown| Problems(vec![Problem::in_file(&config.source.path, unknown)]);
        config.profile(profile).map_err(problem)?;
        Ok(config)
    }
}

impl Config {
    /// Parses and validates the config. The error lists every mistake, not only the first.
    pub fn parse(source: Source, environment: Environment) -> Result<Self, Problems> {
        let mut report = Report::new(&source);
        let mut file: File = parse::salvage(&mut report);

        let mut secrets = Vec::new();
        let mut servers = Vec::from_iter(file.sysmon.resolve());
        let has_sysmon = !servers.is_empty();
        for (name, entry) in &file.servers {
            let (offset, entry) = (entry.span().start, entry.get_ref());
            if has_sysmon && name == "sysmon" {
                let fix = "rename this server, or set `enabled = false` under [sysmon]";
                report.add(offset, "`sysmon` is the built-in server's name", fix);
            }
            servers.extend(entry.resolve(name, offset, environment, &mut secrets, &mut report));
        }
        let profiles = file.profiles.into_iter().map(|(name, profile)| {
            let servers = file.servers.keys().map(String::as_str);
            let profile = profile.resolve(&name, servers, environment, &mut report);
            (name, Arc::new(profile))
        });
        let profiles = profiles.collect();
        let users = Users::resolve(file.users, &profiles, &mut report);
        let oidc = file.http.oidc.take().and_then(|oidc| {
            OidcEntry::resolve(oidc, file.http.public_url.as_ref(), &profiles, &mut report)
        });
        let store = file.store.resolve(environment, &mut report);
        secrets.extend(store.as_ref().and_then(Store::password));
        report.finish()?;

        let File { http, audit, limits, .. } = file;
        let servers = servers.into_iter().map(Arc::new).collect();
        Ok(Self { source, servers, profiles, users, http, oidc, audit, store, limits, secrets })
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
    pub fn users_of_secrets(&self) -> IndexMap<&str, Vec<&str>> {
        let mut users = IndexMap::<_, Vec<_>>::new();
        for server in &self.servers {
            for name in server.backend.launch.iter().flat_map(|launch| launch.user_secrets()) {
                users.entry(name).or_default().push(server.name());
            }
        }
        users.values_mut().for_each(Vec::dedup);
        users
    }

    /// Returns the named profile. Without a name, it returns the default profile if there is one.
    pub fn profile(&self, name: Option<&str>) -> Result<Option<&Arc<Profile>>, String> {
        let Some(name) = name else { return Ok(self.profiles.get(DEFAULT_PROFILE)) };
        self.profiles.get(name).map(Some).ok_or_else(|| {
            let hint = did_you_mean(name, self.profiles.keys().map(String::as_str));
            format!("there is no profile `{name}` in {}{hint}", self.source.path.display())
        })
    }
}
