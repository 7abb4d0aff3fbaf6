"""Runs under `uvx --from SPEC`, and prints what uvx would run for that package."""

import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

name, command = sys.argv[1:]
env = os.environ
if os.name == "nt":
    command += ".exe"
    configs = [Path(env.get(it, ""), "uv") for it in ("APPDATA", "PROGRAMDATA")]
    data = [configs[0], configs[0] / "data"]
else:
    user = env.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    configs = [Path(it, "uv") for it in (user, *system, "/etc")]
    data = [Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share", "uv")]

# uv prefers a tool that `uv tool install` has put in one of these folders.
tools = (
    [Path(env["UV_TOOL_DIR"])]
    if env.get("UV_TOOL_DIR")
    else [it / "tools" for it in data]
)
tool = re.sub(r"[-_.]+", "-", name).lower()
files = [
    sys.executable,
    os.__file__,
    Path(sys.prefix, "pyvenv.cfg"),
    configs[0] / ".python-version",
    *(it / "uv.toml" for it in configs),
    *(it / tool / "uv-receipt.toml" for it in tools),
    *filter(None, [env.get("UV_CONFIG_FILE")]),
]
report = {
    "program": str(Path(sys.executable).with_name(command)),
    "version": version(name),
    "path": env["PATH"],
    "variables": {"UV": env["UV"]} if "UV" in env else {},
    "files": [str(it) for it in files],
}
print("\n" + json.dumps(report))
