//! What a launcher's command asks for, in the terms that both launchers share.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Invocation, target::Stamp};
use crate::environment::{self, Variables};

/// Patterns of the upper-case names of the variables that can change a launcher's choice.
const SETTINGS: &str = "
    HOME USERPROFILE APPDATA LOCALAPPDATA XDG_*_HOME XDG_CONFIG_DIRS
    NPM_CONFIG_* NODE_OPTIONS PREFIX DESTDIR UV_* PYENV_VERSION ASDF_*_VERSION MISE_*_VERSION";

#[derive(Clone, Default)]
pub(super) struct Request {
    /// The launcher's options, which name the package.
    pub options: Vec<String>,
    /// Further options that keep a probe from installing anything. uvx has none, since its probe
    /// can install only the package that the configured command would.
    pub no_install: &'static [&'static str],
    /// The command that runs `script`, which it reads from its stdin.
    pub probe: Vec<String>,
    pub script: &'static str,
    pub server_args: Vec<String>,
    /// The files that the launcher's choice depends on, as far as they are known without a probe.
    pub files: Vec<PathBuf>,
    /// The project's folders that the launcher adds to `PATH`, after the package's own.
    pub project_path: Vec<PathBuf>,
    /// The variables that the launcher derives from the project.
    pub project_variables: Variables,
}

impl Request {
    pub(super) fn probe_args(&self, may_install: bool) -> Vec<String> {
        let no_install = self.no_install.iter().filter(|_| !may_install).map(ToString::to_string);
        self.options.iter().cloned().chain(no_install).chain(self.probe.iter().cloned()).collect()
    }

    /// Returns all that the launcher's choice depends on. It is `None` if a setting is a relative
    /// path, which means something else in each project. This reads the disk.
    pub(super) fn inputs<'a>(&'a self, invocation: &'a Invocation) -> Option<impl Serialize + 'a> {
        let is_setting = |name: &str| {
            let mut patterns = SETTINGS.split_whitespace().map(wildmatch::WildMatch::new);
            patterns.any(|pattern| pattern.matches(&name.to_uppercase()))
        };
        let settings: Vec<_> =
            invocation.environment.iter().filter(|it| is_setting(it.0)).collect();
        let is_relative_path = |value: &Path| {
            value.is_relative() && value != "" && invocation.cwd.join(value).exists()
        };
        if settings.iter().any(|(_, value)| is_relative_path(value.as_ref())) {
            return None;
        }
        let files = self.files.iter().chain([&invocation.program]);
        let files: Vec<_> = files.filter_map(|it| Some((it.as_os_str(), Stamp::of(it)?))).collect();
        Some((self.probe_args(true), self.script, settings, files))
    }
}

/// The options at the start of a launcher's arguments, and what follows them.
pub(super) struct Arguments<'a> {
    /// Each option's name, and its value unless it is a switch.
    pub options: Vec<(&'a str, Option<&'a str>)>,
    pub command: &'a str,
    pub server_args: &'a [String],
}

impl<'a> Arguments<'a> {
    /// Returns `None` if an option is neither one of the `switches` nor one of those `with_value`.
    pub(super) fn parse(
        args: &'a [String],
        switches: &[&str],
        with_value: &[&str],
    ) -> Option<Self> {
        let (mut args, mut options) = (args.iter(), Vec::new());
        let command = loop {
            let arg = args.next()?.as_str();
            options.push(match arg.split_once('=') {
                _ if arg == "--" => break args.next()?.as_str(),
                _ if !arg.starts_with('-') => break arg,
                Some((name, value)) if with_value.contains(&name) => (name, Some(value)),
                None if with_value.contains(&arg) => (arg, Some(args.next()?.as_str())),
                None if switches.contains(&arg) => (arg, None),
                _ => return None,
            });
        };
        Some(Self { options, command, server_args: args.as_slice() })
    }

    /// Returns the values of the option that has these names.
    pub(super) fn values(&self, names: &[&str]) -> Vec<&'a str> {
        self.options.iter().filter(|it| names.contains(&it.0)).filter_map(|it| it.1).collect()
    }

    pub(super) fn option_words(&self) -> impl Iterator<Item = String> {
        let words = self.options.iter().flat_map(|&(name, value)| [Some(name), value]);
        words.flatten().map(String::from)
    }
}

impl Invocation {
    /// Returns the value of a variable that holds a path.
    pub(super) fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.environment.get(&environment::key(variable)).map(PathBuf::from)
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.path_in(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).or_else(std::env::home_dir)
    }

    pub(super) fn search_path(&self) -> Vec<PathBuf> {
        self.path_in("PATH").iter().flat_map(std::env::split_paths).collect()
    }
}
