"""The team endpoint with a real identity provider and server, and beyond loopback."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
import tomli_w

from harness import GATEWAY, PATIENCE, PEERS, free_port, local_url, npm_program, output, serving

HERE = Path(__file__).parent
NODE = {"NODE_PATH": str(PEERS / "node_modules")}
MODERN = "2026-07-28"
TOOL = "sysmon__get_gateway_status"


def mcpbay(folder, *args):
    state, config = folder / "state", folder / "gateway.toml"
    return ["env", f"MCPBAY_STATE_DIR={state}", GATEWAY, "--config", str(config), *args]


def post(url, token, method, params):
    """A modern request."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    headers = {
        "Accept": "application/json",
        "Authorization": token and f"Bearer {token}",
        "Content-Type": "application/json",
        "Mcp-Method": method,
        "Mcp-Name": params.get("name", ""),
        "Mcp-Protocol-Version": MODERN,
    }
    request = Request(url, json.dumps(body).encode(), {k: v for k, v in headers.items() if v})
    return urlopen(request, timeout=PATIENCE)


def status(url, token=None):
    try:
        with post(url, token, "server/discover", {}) as response:
            return response.status
    except HTTPError as refusal:
        return refusal.code


@pytest.fixture(scope="module")
def issuer():
    url = local_url(free_port(), "")
    with serving(url, ["node", HERE / "oidc_provider.mjs", url], **NODE):
        yield url


@pytest.fixture(scope="module")
def endpoint(issuer, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    profiles = {"staff": ["status"], "robot": ["status"]}
    oidc = {"issuer": issuer, "scopes": ["mcp"], "profiles": profiles}
    config = {
        "http": {"public_url": local_url(port, ""), "oidc": oidc},
        "profiles": {"status": {"allow": [TOOL]}},
    }
    (folder / "gateway.toml").write_text(tomli_w.dumps(config))
    with serving(local_url(port), mcpbay(folder, "serve", "--http", str(port))) as url:
        yield url


def issue(issuer, resource, **claims):
    form = {"grant_type": "client_credentials", "scope": "mcp", "resource": resource}
    query = urlencode({"claims": json.dumps(claims)})
    headers = {"Authorization": f"Basic {base64.b64encode(b'robot:robot').decode()}"}
    request = Request(f"{issuer}/token?{query}", urlencode(form).encode(), headers)
    with urlopen(request, timeout=PATIENCE) as response:
        return json.load(response)["access_token"]


@pytest.mark.parametrize("path", ["", "/status"])
def test_the_sdk_finds_the_provider_logs_in_and_calls_a_tool(endpoint, path):
    command = ["node", HERE / "oauth_client.mjs", endpoint + path, "staff"]
    seen = json.loads(output(command, env=os.environ | NODE))
    assert seen["tools"] == [TOOL]
    assert seen["result"]["structuredContent"]["servers"][0]["name"] == "sysmon"


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, 200),
        ({"exp": int(time.time()) - 1}, 401),
        ({"iss": "https://other.test"}, 401),
        ({"aud": "https://other.test/mcp"}, 401),
        ({"aud": None}, 401),
        ({"groups": ["strangers"]}, 403),
    ],
)
def test_a_signed_token_is_judged_by_its_claims(issuer, endpoint, claims, expected):
    assert status(endpoint, issue(issuer, endpoint, **claims)) == expected


def test_an_unsigned_token_is_refused(issuer, endpoint):
    header, claims, _ = issue(issuer, endpoint).split(".")
    none = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
    assert [status(endpoint, f"{start}.{claims}.") for start in (header, none)] == [401, 401]


def test_server_memory_keeps_each_users_notes_apart(tmp_path):
    env = {"MEMORY_FILE_PATH": "${user_dir}/memory.jsonl"}
    memory = {"command": npm_program("mcp-server-memory"), "env": env}
    (tmp_path / "gateway.toml").write_text(tomli_w.dumps({"servers": {"memory": memory}}))
    ada, eve = (output(mcpbay(tmp_path, "user", "add", name)).strip() for name in ("ada", "eve"))
    note = {"name": "plan", "entityType": "note", "observations": ["hers"]}

    def call(token, tool, **arguments):
        port = free_port()
        params = {"name": f"memory__{tool}", "arguments": arguments}
        # A gateway for each call, so that only the file can remember.
        with (
            serving(local_url(port), mcpbay(tmp_path, "serve", "--http", str(port))) as url,
            post(url, token, "tools/call", params) as response,
        ):
            return json.load(response)["result"]["structuredContent"]["entities"]

    call(ada, "create_entities", entities=[note])
    assert (call(ada, "read_graph"), call(eve, "read_graph")) == ([note], [])


def test_beyond_loopback_no_config_opens_the_door(tmp_path):
    # Every interface is only loopback here: see tests/harness/run.
    config, port = tmp_path / "gateway.toml", free_port()
    command = mcpbay(tmp_path, "serve", "--http", f"0.0.0.0:{port}")
    config.write_text("")
    refused = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert refused.returncode == 1
    assert "in the clear" in refused.stderr

    config.write_text("http.insecure_http = true")
    with serving(local_url(port), command) as url:
        assert status(url) == 401
        config.write_text("# Nothing is set.")
        deadline = time.monotonic() + PATIENCE
        while (answer := status(url)) == 401:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert answer == 403
