//! Understands `npx [-y] PACKAGE[@VERSION] ARGS` and `npx --package SPEC COMMAND ARGS`.
//!
//! npx prefers a copy in the project, then a global one, and then installs into its cache. Only the
//! copy in the cache is run directly.

use std::{fs, path::Path, sync::LazyLock};

use regex::Regex;

use super::{Invocation, Request, request::Arguments};
use crate::environment;

const SWITCHES: &[&str] =
    &["-y", "--yes", "-q", "--quiet", "--silent", "--offline", "--prefer-offline"];
const WITH_VALUE: &[&str] = &["-p", "--package", "--registry"];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// This reads the disk.
pub(super) fn parse(invocation: &Invocation) -> Option<Request> {
    let Invocation { program, args, cwd, .. } = invocation;
    if !is_npx(program) {
        return None;
    }
    let (name, mut request) = parse_args(args)?;
    let home = invocation.home().and_then(|home| dunce::canonicalize(home).ok());
    // npx looks upwards from the real folder.
    let cwd = dunce::canonicalize(cwd).ok()?;
    let has_own_config =
        |folder: &Path| Some(folder) != home.as_deref() && folder.join(".npmrc").exists();
    if cwd.ancestors().any(|folder| has_own_config(folder) || may_provide(folder, name)) {
        return None;
    }
    // The place of global packages follows from that of Node.js.
    request.files.push(which::which_in("node", invocation.path_in("PATH"), &cwd).ok()?);
    request.project_path = cwd.ancestors().map(|it| it.join("node_modules").join(".bin")).collect();
    let names = ["INIT_CWD"].into_iter().chain(cfg!(unix).then_some("PWD"));
    request.project_variables =
        names.map(|it| (environment::key(it), cwd.clone().into())).collect();
    Some(request)
}

/// Returns the package's name, and the part of the request that the arguments decide.
pub(super) fn parse_args(args: &[String]) -> Option<(&str, Request)> {
    let arguments = Arguments::parse(args, SWITCHES, WITH_VALUE)?;
    let mut options: Vec<_> = arguments.option_words().collect();
    let (spec, command) = match arguments.values(&["-p", "--package"])[..] {
        [] => {
            options.extend(["--package", arguments.command].map(String::from));
            (arguments.command, None)
        }
        [spec] if package_name(arguments.command)? == arguments.command => {
            (spec, Some(arguments.command))
        }
        _ => return None,
    };
    let name = package_name(spec)?;
    let request = Request {
        options,
        // `npx NAME` may have run a global program of that name. The package of that name may then
        // be an unrelated package, and must not be installed. `--no-install` would also refuse a
        // copy that is there, whenever npm cannot tell where that came from.
        no_install: &["--dry-run", "--ignore-scripts", "--no-audit", "--prefer-offline"],
        probe: ["--", "node", "-", name].into_iter().chain(command).map(String::from).collect(),
        script: include_str!("npx.cjs"),
        server_args: arguments.server_args.into(),
        ..Request::default()
    };
    Some((name, request))
}

/// Returns the name in `spec`, unless that is a file, a repository, a URL or an alias.
fn package_name(spec: &str) -> Option<&str> {
    static SPEC: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?-u)^((?:@[\w.-]+/)?\w[\w.-]*)(?:@[\w^~<>=*][\w.<>=*+-]*)?$";
        Regex::new(pattern).expect("a valid pattern")
    });
    let is_archive = [".tgz", ".tar", ".gz"].iter().any(|it| spec.to_lowercase().ends_with(it));
    SPEC.captures(spec).filter(|_| !is_archive).map(|it| it.extract::<1>().1[0])
}

/// Whether this is npm's own program, in version 8 or later. A wrapper of the same name may do more
/// than to launch.
fn is_npx(program: &Path) -> bool {
    let script = if cfg!(windows)
        && program.file_name().is_some_and(|it| it.eq_ignore_ascii_case("npx.cmd"))
    {
        Ok(program.with_file_name(r"node_modules\npm\bin\npx-cli.js"))
    } else {
        fs::canonicalize(program)
    };
    script.is_ok_and(|it| {
        it.ends_with("bin/npx-cli.js") && it.with_file_name("../lib/commands/exec.js").is_file()
    })
}

/// Whether npx might take the package, a program of its name, or Node.js from this folder.
fn may_provide(folder: &Path, name: &str) -> bool {
    let (modules, manifest) = (folder.join("node_modules"), folder.join("package.json"));
    let mentions_name = |file: fs::Metadata| {
        !file.is_file()
            || file.len() > MAX_MANIFEST_BYTES
            || fs::read_to_string(&manifest).is_ok_and(|it| it.contains(&format!("{name}\"")))
    };
    [name, &format!(".bin/{name}"), ".bin/node"].iter().any(|it| modules.join(it).exists())
        || manifest.metadata().is_ok_and(mentions_name)
}
