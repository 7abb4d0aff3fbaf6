//! Builds a child's command: its program, its folder and its environment.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::locate;
use crate::{
    config::{
        ChildLaunch, Launch, PROJECT_MARKER, Scope, looks_secret, paths::expand_home,
        secrets_in_url,
    },
    environment::{self, SSH_AGENT, Variables},
    redact::EVERYONE,
    store::State,
    upstream::rpc::LinkContext,
    workspace::Workspace,
};

/// All that a child's command is built from.
#[derive(Clone)]
pub(crate) struct ChildSettings {
    pub launch: ChildLaunch<String>,
    /// The user for whom the instance was created.
    pub user: Arc<str>,
    pub state: State,
}

/// A program, and all that it is started with.
#[derive(Clone)]
pub(super) struct Invocation {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub environment: Variables,
    pub cwd: PathBuf,
}

impl Invocation {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.environment).current_dir(&self.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

impl ChildSettings {
    /// This reads the disk.
    pub(super) fn invocation(&self, context: &LinkContext) -> Result<Invocation> {
        let workspace = context.workspace.load_full();
        let workspace = workspace.as_deref();
        let launch = self.with_project(workspace)?;
        let cwd = match (self.launch.configured_folder().and(launch.configured_folder()), workspace)
        {
            (Some(configured), _) => configured,
            (None, Some(workspace)) => workspace.project.clone(),
            (None, None) if context.backend.scope == Scope::Shared => {
                self.state.user_folder(EVERYONE)?
            }
            (None, None) => self.state.user_folder(&self.user)?,
        };
        let what = if launch.cwd.is_some() { "`cwd`" } else { "working folder" };
        ensure!(cwd.is_dir(), "its {what}, {}, is not a folder", cwd.display());

        // A project may be an untrusted checkout, so no program is looked up in it.
        let has_own_cwd = self.launch.cwd.as_ref().is_some_and(|it| !it.contains(PROJECT_MARKER));
        let bases: &[&Path] = if has_own_cwd { &[&launch.base, &cwd] } else { &[&launch.base] };
        let mut environment = environment::for_child(&launch, self.inherited(workspace, context));
        let search_path =
            locate::search_path(environment.get(&environment::key("PATH")), &launch.base);
        let program = locate::program(&expand_home(&launch.command), &search_path, bases)?;
        // A launcher must find its own helpers. For example, `npx` needs `node`.
        environment.insert(environment::key("PATH"), search_path);

        let leading_args = program.leading_args.iter().map(ToString::to_string);
        let args = leading_args.chain(launch.args.iter().map(|arg| expand_home(arg))).collect();
        Ok(Invocation { program: program.path, args, environment, cwd })
    }

    /// Whether the child runs in its user's folder, and that is not empty. This reads the disk.
    pub(super) fn has_user_files(&self, context: &LinkContext) -> bool {
        let is_empty = |folder: PathBuf| folder.read_dir().is_ok_and(|mut it| it.next().is_none());
        !context.serves_hosts()
            && context.backend.scope != Scope::Shared
            && self.launch.configured_folder().is_none()
            && !self.state.user_folder(&self.user).is_ok_and(is_empty)
    }

    /// Returns the launch settings with `${project}` filled in.
    fn with_project(&self, workspace: Option<&Workspace>) -> Result<ChildLaunch<String>> {
        let fill = |value: &String| {
            if !value.contains(PROJECT_MARKER) {
                return Ok(value.clone());
            }
            let workspace =
                workspace.context("it uses ${project}, and a client over HTTP has none")?;
            ensure!(
                workspace.project.is_absolute(),
                "it uses ${{project}}, which has been deleted"
            );
            let project =
                workspace.project.to_str().context("the path of the project is not Unicode")?;
            anyhow::Ok(value.replace(PROJECT_MARKER, project))
        };
        let Launch::Child(launch) = Launch::Child(self.launch.clone()).try_map(fill)? else {
            unreachable!("filling in values keeps the kind of launch")
        };
        Ok(launch)
    }

    /// Returns what the child inherits from its host, or over HTTP from the gateway.
    fn inherited(&self, workspace: Option<&Workspace>, context: &LinkContext) -> Variables {
        let all = workspace.map_or_else(environment::current, |it| it.variables.clone());
        let mut names = self.launch.inherit_env.clone();
        names.extend((!context.config.get().requires_auth()).then(|| SSH_AGENT.into()));
        let inherited = environment::inherited(&all, &names);
        // Inherited secrets are not in the config, but the child may still print them to stderr.
        for (name, value) in
            inherited.iter().filter_map(|(name, value)| Some((name, value.to_str()?)))
        {
            let whole = looks_secret(name).then(|| value.to_owned());
            context.secrets.all.add_configured(secrets_in_url(value).into_iter().chain(whole));
        }
        inherited
    }
}
