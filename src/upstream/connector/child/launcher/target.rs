//! What a launcher runs, as a probe has reported it.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Invocation, Request};
use crate::environment;

/// The last line of a probe's output.
#[derive(Deserialize)]
struct Report {
    program: PathBuf,
    version: String,
    /// The probe's own `PATH`.
    path: String,
    variables: BTreeMap<String, String>,
    files: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    program: PathBuf,
    pub version: String,
    /// The folders that the launcher adds to `PATH` in every project, other than the program's.
    path: Vec<PathBuf>,
    variables: BTreeMap<String, String>,
    /// The target holds only while each of these files stays as it was, or stays missing.
    files: Vec<(PathBuf, Option<Stamp>)>,
}

/// The size of a file and the time of its last change.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp(u64, Option<SystemTime>);

impl Stamp {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        // A time before 1970 cannot be serialized.
        Some(Self(file.len(), file.modified().ok().filter(|it| *it >= SystemTime::UNIX_EPOCH)))
    }
}

impl Target {
    /// Reads the `output` of a `probe` for this request. This reads the disk.
    pub(super) fn parse(output: &[u8], probe: &Invocation, request: &Request) -> Result<Self> {
        let line = output.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let Report { program, version, path, variables, files } =
            serde_json::from_slice(line).context("its launcher did not say what it runs")?;
        ensure!(program.is_absolute() && program.is_file(), "its launcher keeps no copy of it");
        // A relative folder in the launcher's config gives each project its own copy.
        let is_in_project = program.starts_with(&probe.cwd)
            && !probe.home().is_some_and(|home| home.starts_with(&probe.cwd));
        ensure!(!is_in_project, "its launcher keeps it in the project");

        let mut known = probe.search_path();
        known.extend(request.project_path.iter().cloned().chain(program.parent().map(Into::into)));
        let path = env::split_paths(&path).filter(|folder| !known.contains(folder)).collect();
        let stamped = |file: PathBuf| (file.clone(), Stamp::of(&file));
        let files = files.into_iter().chain([program.clone()]).map(stamped).collect();
        Ok(Self { program, version, path, variables, files })
    }

    /// Whether nothing has changed, and the project has no program of the same name. This reads the
    /// disk.
    pub(super) fn is_usable(&self, request: &Request) -> bool {
        let name = self.program.file_name().unwrap_or_default();
        self.files.iter().all(|(file, stamp)| Stamp::of(file) == *stamp)
            && !request.project_path.iter().any(|folder| folder.join(name).exists())
    }

    /// Returns the command that `launcher` would run.
    pub(super) fn invocation(self, launcher: &Invocation, request: &Request) -> Option<Invocation> {
        let own = vec![self.program.parent()?.to_owned()];
        let path = [own, request.project_path.clone(), self.path, launcher.search_path()].concat();
        let mut environment = launcher.environment.clone();
        let variables = self.variables.into_iter();
        environment.extend(variables.map(|(name, value)| (environment::key(&name), value.into())));
        environment.extend(request.project_variables.clone());
        environment.insert(environment::key("PATH"), env::join_paths(path).ok()?);
        let (args, cwd) = (request.server_args.clone(), launcher.cwd.clone());
        Some(Invocation { program: self.program, args, environment, cwd })
    }
}
