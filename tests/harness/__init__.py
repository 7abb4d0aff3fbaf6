"""Starts the gateway and its peers. An endpoint is a URL, or a command that speaks stdio."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "target/interop"
GATEWAY = str(ROOT / "target/debug/mcpbay")
# Seconds after which a process counts as hung.
PATIENCE = 120


def example(name):
    return str(ROOT / "target/debug/examples" / name)


def npm_program(name):
    return str(PEERS / "node_modules/.bin" / name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def local_url(port, path="/mcp"):
    return f"http://127.0.0.1:{port}{path}"


def output(command, **options):
    """What a command that must succeed prints."""
    options |= {"stdout": subprocess.PIPE, "text": True, "timeout": PATIENCE}
    return subprocess.run(command, check=True, **options).stdout


@contextmanager
def serving(url, command, **env):
    """Runs a server, and yields its URL once it accepts connections."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | env) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not accepts(urlsplit(url).port):
                assert server.poll() is None, f"{command} exited"
                assert time.monotonic() < deadline, f"{command} never listened"
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()
            try:
                server.wait(PATIENCE)
            finally:
                server.kill()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mount(endpoint, **settings):
    """The table in gateway.toml for a server at this endpoint."""
    if isinstance(endpoint, str):
        return {"url": endpoint, **settings}
    return {"command": endpoint[0], "args": endpoint[1:], **settings}


def write_config(folder, servers, sysmon=False):
    config = folder / "gateway.toml"
    config.write_text(tomli_w.dumps({"servers": servers, "sysmon": {"enabled": sysmon}}))
    return config


@contextmanager
def gateway(transport, config, state):
    """Yields the endpoint of a gateway over "stdio", "http" or "sse"."""
    command = ["env", f"MCPBAY_STATE_DIR={state}", GATEWAY, "serve", "--config", str(config)]
    if transport == "stdio":
        yield command
        return
    port = free_port()
    url = local_url(port, "/sse" if transport == "sse" else "/mcp")
    with serving(url, [*command, "--http", f"127.0.0.1:{port}"]):
        yield url
