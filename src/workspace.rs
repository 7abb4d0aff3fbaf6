//! Where a host or a command has started mcpbay, and with which variables.

use std::{
    env,
    ffi::OsString,
    fmt,
    hash::{Hash, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use url::Url;
use wildmatch::WildMatch;

use crate::{
    config::{
        Backend, Config, Launch, PROJECT_MARKER, Problems,
        paths::{expand_home, resolve_links},
    },
    environment::{self, Variables},
    wire::{Json, Object},
};

/// The folder and the variables that a process was started with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    project: OsString,
    variables: Variables,
}

impl Origin {
    /// `PWD` is not used, since some hosts leave it wrong. If the folder has been deleted, only the
    /// servers that need it fail.
    pub(crate) fn current() -> Self {
        let project = env::current_dir().unwrap_or_default();
        Self { project: dunce::simplified(&project).into(), variables: environment::current() }
    }
}

/// One host's folder and variables. Several hosts may be attached to one gateway, and each has its
/// own workspace. A client over HTTP has none.
pub(crate) struct Workspace {
    /// The value of `${project}`, and the default folder of the host's servers.
    pub project: PathBuf,
    created: Option<SystemTime>,
    pub variables: Variables,
    /// The profile that the host is served under. A reload must not take it away.
    pub profile: Option<String>,
    /// The config in force, with this workspace's variables filled in.
    pub config: ArcSwap<Config>,
    /// Set when the host has left, or when the gateway can no longer serve it.
    pub detached: CancellationToken,
}

/// What an instance takes from its workspace. Hosts share an instance only if this is equal.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    /// The project, unless the server is the same in every project.
    pub project: Option<PathBuf>,
    /// When the project's folder was created. A child cannot work in one that has been replaced.
    created: Option<SystemTime>,
    variables: Variables,
}

impl Placement {
    /// Whether this JSON text names the project, as a path or as a URL.
    pub(crate) fn is_named_in(&self, json: &str) -> bool {
        let Some(project) = self.project.as_ref().filter(|it| it.file_name().is_some()) else {
            return false;
        };
        let (path, url) = (Json::from(&*project.to_string_lossy()), Url::from_file_path(project));
        json.contains(path.as_str().trim_matches('"'))
            || url.is_ok_and(|it| json.contains(it.path()))
    }
}

impl Workspace {
    pub(crate) fn new(
        Origin { project, variables }: Origin,
        profile: Option<&str>,
        config: &Arc<Config>,
    ) -> Result<Self, Problems> {
        let config = ArcSwap::new(with_variables(config, &variables)?);
        Ok(Self {
            created: Path::new(&project).metadata().and_then(|it| it.created()).ok(),
            project: project.into(),
            variables,
            profile: profile.map(String::from),
            config,
            detached: CancellationToken::new(),
        })
    }

    /// Whether the project is in or below one of these folders, which may have wildcards. A relative
    /// folder starts at `base`. This reads the disk.
    pub(crate) fn is_in(&self, folders: &[String], base: &Path) -> bool {
        folders.iter().any(|folder| {
            let folder: PathBuf = base.join(expand_home(folder)).components().collect();
            // The project's path has no links, so those before the first wildcard are resolved.
            let real = resolve_links(&folder);
            let pattern = match cfg!(target_os = "linux") {
                true => WildMatch::new(&real.to_string_lossy()),
                false => WildMatch::new_case_insensitive(&real.to_string_lossy()),
            };
            self.project.ancestors().any(|it| pattern.matches(&it.to_string_lossy()))
        })
    }

    /// The result of `roots/list` that names the project. A desktop app starts the gateway in `/`,
    /// which is no project, and would give a server the whole disk.
    pub(crate) fn roots(&self) -> Option<Object> {
        let (name, uri) = (self.project.file_name()?, Url::from_file_path(&self.project).ok()?);
        let root = Object::new().with("uri", uri.as_str()).with("name", &*name.to_string_lossy());
        Some(Object::new().with("roots", Json::array([root])))
    }

    /// Returns the part of this workspace that a server depends on. This reads the disk.
    pub(crate) fn placement(&self, backend: &Backend) -> Placement {
        let Ok(launch) = &backend.launch else { return Placement::default() };
        let (mut needs_project, mut variables) =
            (backend.roots || launch.uses_project(), Variables::new());
        if let Launch::Child(child) = launch.map(|value| value.fill_with(PROJECT_MARKER)) {
            needs_project |= child.configured_folder().is_none();
            variables = environment::must_match(&self.variables, &child.inherit_env);
        }
        // A variable that only repeats the project must not keep two hosts from sharing.
        variables.retain(|_, value| !needs_project || *value != self.project);
        let created = self.created.filter(|_| needs_project);
        Placement { project: needs_project.then(|| self.project.clone()), created, variables }
    }

    /// Returns `config` as this workspace has it.
    pub(crate) fn adapt(&self, config: &Arc<Config>) -> Result<Arc<Config>, Problems> {
        with_variables(config, &self.variables)
    }
}

fn with_variables(config: &Arc<Config>, variables: &Variables) -> Result<Arc<Config>, Problems> {
    let lookup = |name: &str| variables.get(&environment::key(name))?.to_str().map(String::from);
    if config.variables.iter().all(|(name, value)| lookup(name) == *value) {
        return Ok(config.clone());
    }
    Config::parse(config.source.clone(), &lookup).map(Arc::new)
}

/// A workspace is equal only to itself.
impl PartialEq for Workspace {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Workspace {}

impl Hash for Workspace {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// The variables are left out, since they hold secrets.
impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.project.fmt(f)
    }
}
