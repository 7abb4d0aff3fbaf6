//! Understands `uvx [--from SPEC] NAME[@VERSION] ARGS`, and the same after `uv tool run`.
//!
//! uv runs an installed tool, or else an environment in its cache. Either is run directly. For a
//! tool it reads no config in the project.

use std::{
    env::consts::EXE_SUFFIX,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{Invocation, Request, request::Arguments};

const SWITCHES: &[&str] = &["-q", "--quiet", "--offline", "--isolated", "--native-tls"];
const INDEXES: &[&str] = &["-i", "--index", "--index-url", "--default-index", "--extra-index-url"];
const PYTHON: &[&str] = &["-p", "--python"];
/// With these variables uv changes the server's variables or folder.
const UNSUPPORTED: &[&str] = &["UV_ENV_FILE", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY"];
/// The files by which a version manager chooses the Python of a project.
const PYTHON_PINS: &[&str] = &[".python-version", ".tool-versions", "mise.toml", ".mise.toml"];

/// This reads the disk.
pub(super) fn parse(invocation: &Invocation) -> Option<Request> {
    let Invocation { program, args, cwd, .. } = invocation;
    let subcommand = match program.file_stem()?.to_str()? {
        "uvx" => &[],
        "uv" => args.get(..2).filter(|words| *words == ["tool", "run"])?,
        _ => return None,
    };
    if !is_uv(program) || UNSUPPORTED.iter().any(|name| invocation.path_in(name).is_some()) {
        return None;
    }
    let mut request = parse_args(&args[subcommand.len()..])?;
    request.options.splice(..0, subcommand.iter().cloned());
    // The other folders on `PATH` do not count, since a host may add a new one for each run.
    let pythons =
        |folder: &PathBuf| ["python", "python3"].map(|it| folder.join(it.to_owned() + EXE_SUFFIX));
    request.files = invocation.search_path().iter().flat_map(pythons).collect();
    if request.files.iter().any(|it| it.with_file_name("").ends_with("shims") && it.exists()) {
        let pins = |folder: &Path| PYTHON_PINS.iter().map(|it| folder.join(it)).collect::<Vec<_>>();
        request.files.extend(cwd.ancestors().flat_map(pins));
    }
    Some(request)
}

/// Returns the part of the request that the arguments decide.
pub(super) fn parse_args(args: &[String]) -> Option<Request> {
    let with_value = [&["--from", "--with"], INDEXES, PYTHON].concat();
    let arguments = Arguments::parse(args, SWITCHES, &with_value)?;
    let is_url = |it: &&str| it.starts_with("https://") || it.starts_with("http://");
    let is_python = |it: &&str| {
        Path::new(it).is_absolute() || !it.contains(['/', '\\']) && !it.starts_with('.')
    };
    if !(arguments.values(INDEXES).iter().all(is_url)
        && arguments.values(PYTHON).iter().all(is_python)
        && arguments.values(&["--with"]).iter().all(|it| package_name(it).is_some()))
    {
        return None;
    }
    let mut options: Vec<_> = arguments.option_words().collect();
    let command = package_name(arguments.command)?;
    let name = match arguments.values(&["--from"])[..] {
        [] => {
            options.extend(["--from", arguments.command].map(String::from));
            command
        }
        [spec] if command == arguments.command => package_name(spec)?,
        _ => return None,
    };
    Some(Request {
        options,
        probe: ["python", "-I", "-", name, command].map(String::from).into(),
        script: include_str!("uvx.py"),
        server_args: arguments.server_args.into(),
        ..Request::default()
    })
}

/// Returns the name in `spec`, unless that is a file, a repository or a URL.
fn package_name(spec: &str) -> Option<&str> {
    static SPEC: LazyLock<Regex> = LazyLock::new(|| {
        let version = r"@latest|@\d[\w.+!]*|[=<>~!][=<>~!\w.,*+]+";
        let pattern = format!(r"(?-u)^(\w[\w.-]*)(?:\[[\w.,-]+\])?(?:{version})?$");
        Regex::new(&pattern).expect("a valid pattern")
    });
    let is_file = [".py", ".whl", ".zip", ".tgz"].iter().any(|it| spec.ends_with(it));
    let is_file = is_file || spec.contains(".tar");
    SPEC.captures(spec).filter(|_| !is_file).map(|it| it.extract::<1>().1[0])
}

/// Whether this is uv's own program. A script or a shim of the same name may do more than to launch.
fn is_uv(program: &Path) -> bool {
    let mut start = [0; 2];
    fs::canonicalize(program).is_ok_and(|real| real.file_stem() == program.file_stem())
        && File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start != *b"#!"
}
