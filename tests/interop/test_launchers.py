"""The real npx and uvx, with packages from a registry on loopback."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import GATEWAY, PATIENCE, local_url, mount, write_config

SERVERS = Path(__file__).with_name("servers")
ARGS = ["--", "two words", "$HOME", "--yes"]
COMMANDS = {"npx": ["npx", "-y", "reporter", *ARGS], "uvx": ["uvx", "reporter", *ARGS]}
both = pytest.mark.parametrize("desktop", ["npx", "uvx"], indirect=True)
npx_only = pytest.mark.parametrize("desktop", ["npx"], indirect=True)
uvx_only = pytest.mark.parametrize("desktop", ["uvx"], indirect=True)


class Registry(ThreadingHTTPServer):
    """Serves a folder both as an npm registry and as a Python index."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            self.server.requests.append(self.path)
            # A file's time is too coarse to tell two releases apart.
            del self.headers["If-Modified-Since"]
            return super().send_head()

        def end_headers(self):
            self.send_header("Cache-Control", "max-age=0")
            super().end_headers()

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(self.Handler, directory=folder))
        self.folder, self.url, self.requests = folder, local_url(self.server_port, ""), []
        (folder / "simple/reporter").mkdir(parents=True)

    def publish(self, version):
        manifest = {"name": "reporter", "version": version, "bin": {"report": "index.js"}}
        code = (SERVERS / "reporter.cjs").read_text().replace("VERSION", version)
        with tarfile.open(self.folder / f"{version}.tgz", "w:gz") as archive:
            for name, text in {"package.json": json.dumps(manifest), "index.js": code}.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        versions = {version: manifest | {"dist": {"tarball": f"{self.url}/{version}.tgz"}}}
        index = {"name": "reporter", "dist-tags": {"latest": version}, "versions": versions}
        (self.folder / "reporter").write_text(json.dumps(index))

        info = f"reporter-{version}.dist-info"
        files = {
            "reporter.py": (SERVERS / "reporter.py").read_text().replace("VERSION", version),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: reporter\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": "[console_scripts]\nreporter = reporter:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in files)
        wheel = self.folder / f"simple/reporter/reporter-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)


class Desktop:
    """A user with a home folder of their own, and one server that uses a launcher."""

    def __init__(self, root, launcher, registry):
        self.root, self.launcher, self.registry = root, launcher, registry
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder("home")),
            "MCPBAY_STATE_DIR": str(root / "state"),
            "MCPBAY_CONFIG": str(self.folder("config") / "gateway.toml"),
            "npm_config_registry": registry.url,
            "npm_config_prefix": str(self.folder("global")),
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
            "npm_config_fetch_retries": "0",
            "UV_DEFAULT_INDEX": f"{registry.url}/simple",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_HTTP_RETRIES": "0",
        }
        self.configure(COMMANDS[launcher])

    def configure(self, command, **settings):
        write_config(self.root / "config", {"s": mount(command, **settings)})

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def run(self, *command, project="a", status=0, **env):
        options = {"cwd": self.folder(project), "env": self.env | env, "timeout": PATIENCE}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done
        return done.stdout

    def report(self, **options):
        """Starts the server once, and returns what it says of itself."""
        report = json.loads(self.run(GATEWAY, "call", "s__report", **options))
        return report | {"is_direct": report["parent"] == "mcpbay"}


@pytest.fixture
def desktop(request, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        registry.publish("1.0.0")
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        yield Desktop(tmp_path, request.param, registry)
        registry.shutdown()


@both
def test_later_starts_run_the_launchers_own_copy_in_the_same_way(desktop):
    launched = desktop.report()
    desktop.registry.requests.clear()
    direct = desktop.report()
    assert (launched["is_direct"], direct["is_direct"]) == (False, True)
    assert desktop.registry.requests == []
    assert (launched["starts"], direct["starts"]) == (1, 2)
    assert direct["args"] == launched["args"] == ARGS
    for name in ["PATH", "PWD", "INIT_CWD", "NODE", "npm_execpath", "npm_config_user_agent", "UV"]:
        assert direct["env"].get(name) == launched["env"].get(name), name

    elsewhere = desktop.report(project="b")
    assert (elsewhere["is_direct"], elsewhere["cwd"]) == (True, str(desktop.root / "b"))
    assert f"{desktop.root}/a" not in json.dumps(elsewhere["env"])

    shutil.rmtree(desktop.root / "state/cache")
    again = desktop.report()
    assert not again["is_direct"]
    assert again["starts"] > elsewhere["starts"]


@pytest.mark.parametrize(
    ("desktop", "command"),
    [
        ("npx", "npx reporter@latest"),
        ("npx", "npx --yes --package=reporter@1.0.0 report"),
        ("uvx", "uvx reporter@latest"),
        ("uvx", "uv tool run --from reporter==1.0.0 reporter"),
    ],
    indirect=["desktop"],
)
def test_other_spellings_run_the_same_copy_too(desktop, command):
    desktop.configure(command.split())
    reports = [desktop.report() for _ in range(2)]
    assert [(it["is_direct"], it["starts"]) for it in reports] == [(False, 1), (True, 2)]


@both
def test_a_cleaned_cache_is_filled_again_by_the_launcher(desktop):
    desktop.report()
    shutil.rmtree(desktop.root / "home" / {"npx": ".npm", "uvx": ".cache"}[desktop.launcher])
    assert [desktop.report()["is_direct"] for _ in range(2)] == [False, True]


@uvx_only
def test_a_copy_that_fails_is_left_to_the_launcher_until_it_works(desktop):
    code = Path(desktop.report()["file"])
    working = code.read_text()
    code.write_text("import missing")
    desktop.run(GATEWAY, "call", "s__report", status=1)
    code.write_text(working)
    assert [desktop.report()["is_direct"] for _ in range(2)] == [False, True]


@both
def test_other_settings_get_their_own_copy(desktop):
    first = desktop.report()
    cache = str(desktop.root / "other-cache")
    other = desktop.report(npm_config_cache=cache, UV_CACHE_DIR=cache)
    assert not other["is_direct"]
    assert other["file"].startswith(cache)
    assert desktop.report()["file"] == first["file"]


@both
def test_a_cache_in_the_project_is_never_used_for_another(desktop):
    for project in "aab":
        report = desktop.report(project=project, npm_config_cache="cache", UV_CACHE_DIR="cache")
        assert report["file"].startswith(f"{desktop.root}/{project}/cache")


@both
def test_upgrade_reaches_every_host_and_a_failed_one_keeps_the_old_copy(desktop):
    other_host = {"NPM_CONFIG_FUND": "false"}
    assert desktop.run(GATEWAY, "upgrade").split() == ["installed", "s", "1.0.0,", "1", "tool"]
    desktop.report(**other_host)
    desktop.registry.publish("2.0.0")
    assert desktop.report(**other_host)["version"] == "1.0.0"
    assert "1.0.0 -> 2.0.0, 1 tool" in desktop.run(GATEWAY, "upgrade", "s")
    assert desktop.report(**other_host)["version"] == "2.0.0"
    assert desktop.run(GATEWAY, "upgrade").split()[:3] == ["unchanged", "s", "2.0.0,"]
    assert desktop.report()["starts"] == 2
    desktop.run(GATEWAY, "upgrade", "unknown", status=1)

    shutil.rmtree(desktop.registry.folder)
    assert desktop.run(GATEWAY, "upgrade", status=1).startswith("failed")
    report = desktop.report()
    assert (report["is_direct"], report["version"]) == (True, "2.0.0")


@both
def test_a_wrapper_with_the_launchers_name_is_never_skipped(desktop):
    wrapper = desktop.folder("bin") / desktop.launcher
    wrapper.write_text(f'#!/bin/sh\nWRAPPED=1 exec {shutil.which(desktop.launcher)} "$@"\n')
    wrapper.chmod(0o755)
    desktop.configure([str(wrapper), "reporter"])
    assert all("WRAPPED" in desktop.report()["env"] for _ in range(2))
    assert desktop.run(GATEWAY, "upgrade", "s").startswith("skipped")


@npx_only
def test_npx_chooses_for_a_project_with_its_own_copy_or_config(desktop):
    desktop.report()
    desktop.run("npm", "install", "--prefix", ".", "reporter", project="b")
    assert desktop.report(project="b/src")["file"].startswith(f"{desktop.root}/b/node_modules")
    (desktop.folder("c") / ".npmrc").write_text(f"cache={desktop.root}/c-cache")
    assert desktop.report(project="c")["file"].startswith(f"{desktop.root}/c-cache")
    assert desktop.run(GATEWAY, "upgrade", project="c").startswith("skipped")
    assert desktop.report()["is_direct"]


@both
def test_a_running_server_keeps_its_version_until_it_is_restarted(desktop):
    def versions():
        gateways = json.loads(desktop.run(GATEWAY, "status", "--json"))
        return [it["version"] for gateway in gateways for it in gateway["instances"] if it["pid"]]

    def advice():
        return subprocess.run(
            [GATEWAY, "upgrade"], capture_output=True, check=True, **options
        ).stderr

    options = {"cwd": desktop.folder("a"), "env": desktop.env, "text": True}
    assert "restart" not in advice()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([GATEWAY, "serve", "--private"], **pipes, **options) as host:
        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        for method, params in [("initialize", hello), ("tools/call", {"name": "s__report"})]:
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=host.stdin, flush=True)
            assert "result" in next(it for it in map(json.loads, host.stdout) if "id" in it)
        desktop.registry.publish("2.0.0")
        assert "mcpbay restart s" in advice()
        assert versions() == ["1.0.0"]
        desktop.run(GATEWAY, "restart", "s")
        assert versions() == ["2.0.0"]


@both
def test_a_later_installation_is_preferred_as_the_launcher_prefers_it(desktop):
    cached = desktop.report()
    install = {"npx": "npm install --global reporter", "uvx": "uv tool install reporter"}
    desktop.run(*install[desktop.launcher].split())
    launched = desktop.report()
    assert not launched["is_direct"]
    assert cached["file"] != launched["file"] == desktop.report()["file"]


@npx_only
def test_the_name_of_a_global_program_is_not_installed_as_a_package(desktop):
    program = desktop.folder("global/bin") / "reporter"
    shutil.copy(SERVERS / "reporter.cjs", program)
    program.chmod(0o755)
    assert desktop.report()["file"] == str(program)
    desktop.run(GATEWAY, "upgrade")
    assert "/1.0.0.tgz" not in desktop.registry.requests


@uvx_only
def test_uvx_itself_ignores_the_config_of_a_project(desktop):
    first = desktop.report()
    (desktop.folder("b") / "uv.toml").write_text(f'cache-dir = "{desktop.root}/b-cache"')
    (desktop.folder("b") / ".python-version").write_text("3.1")
    shutil.rmtree(desktop.root / "state/cache")
    launched = desktop.report(project="b")
    assert (launched["is_direct"], launched["file"]) == (False, first["file"])
