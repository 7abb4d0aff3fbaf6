//! Tests of which arguments are understood. `tests/interop` has those with the real launchers.

use super::{Request, npx, uvx};

/// Returns the arguments of the probe, and after a `|` those of the server.
fn describe(request: Request) -> String {
    format!("{} | {}", request.probe_args(true).join(" "), request.server_args.join(" "))
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

fn npx(line: &str) -> Option<String> {
    npx::parse_args(&words(line)).map(|(_, request)| describe(request))
}

fn uvx(line: &str) -> Option<String> {
    uvx::parse_args(&words(line)).map(describe)
}

#[test]
fn the_options_of_npx_end_at_the_package() {
    assert_eq!(npx("-y @a/b@^1.2 -y x").unwrap(), "-y --package @a/b@^1.2 -- node - @a/b | -y x");
    assert_eq!(npx("-- a@latest --").unwrap(), "--package a@latest -- node - a | --");
    assert_eq!(npx("--package=a b c").unwrap(), "--package a -- node - a b | c");
}

#[test]
fn npx_keeps_what_is_not_one_package_from_a_registry() {
    let specs = [".", "./a", "a/b", "a.tgz", "a@npm:b", "a@..", "github:a/b", "https://a.test/b"];
    for line in specs.into_iter().chain(["", "-y", "-p", "-c a", "--yes=false a", "-p a -p b c"]) {
        assert_eq!(npx(line), None, "{line}");
    }
}

#[test]
fn the_options_of_uvx_end_at_the_command() {
    assert_eq!(uvx("a@1.2 --from x").unwrap(), "--from a@1.2 python -I - a a | --from x");
    assert_eq!(uvx("a[b]>=1,<2").unwrap(), "--from a[b]>=1,<2 python -I - a a | ");
    assert_eq!(uvx("-p 3.12 --from=a b c").unwrap(), "-p 3.12 --from a python -I - a b | c");
}

#[test]
fn uvx_keeps_what_depends_on_files_or_asks_for_a_fresh_copy() {
    let specs = ["a.py", "a@b", "a-1.tar.gz", "--from . a", "--from git+https://a.test/b b"];
    let options = ["--refresh a", "--with ./b a", "-p .venv a", "--index b a", "--from a b@1"];
    for line in specs.into_iter().chain(options) {
        assert_eq!(uvx(line), None, "{line}");
    }
}
