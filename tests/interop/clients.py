"""Three real clients behind one signature.

Each takes an endpoint and calls, as arguments by tool name. It returns the tools listed and the
results by tool name, as they are on the wire.
"""

import asyncio
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import mcp

from harness import PATIENCE, PEERS, npm_program, output


def transcripts(endpoint, steps, capabilities=None):
    """What the TypeScript SDK receives during each step: see typescript_client.mjs."""
    job = json.dumps({"endpoint": endpoint, "steps": steps, "capabilities": capabilities or {}})
    script = Path(__file__).with_name("typescript_client.mjs")
    env = os.environ | {"NODE_PATH": str(PEERS / "node_modules")}
    return json.loads(output(["node", script], input=job, env=env))


def results(endpoint, steps):
    replies = [transcript[-1] for transcript in transcripts(endpoint, steps)]
    assert all("result" in reply for reply in replies), replies
    return [reply["result"] for reply in replies]


def call(name, arguments):
    return ["callTool", {"name": name, "arguments": arguments}]


def typescript_sdk(endpoint, calls):
    listing, *answers = results(endpoint, [["listTools"], *(call(*c) for c in calls.items())])
    return listing["tools"], dict(zip(calls, answers, strict=True))


def python_sdk(endpoint, calls):
    def wire(model):
        return model.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def converse(server):
        async with mcp.Client(server, read_timeout_seconds=PATIENCE) as client:
            tools = wire(await client.list_tools())["tools"]
            return tools, {name: wire(await client.call_tool(name, calls[name])) for name in calls}

    if isinstance(endpoint, list):
        endpoint = mcp.StdioServerParameters(command=endpoint[0], args=endpoint[1:])
    return asyncio.run(converse(endpoint))


def inspector(endpoint, calls):
    if isinstance(endpoint, list):
        entry = {"command": endpoint[0], "args": endpoint[1:]}
    else:
        entry = {"type": "http", "url": endpoint}

    with TemporaryDirectory() as home:
        config = Path(home, "mcp.json")
        config.write_text(json.dumps({"mcpServers": {"gateway": entry}}))
        command = [npm_program("mcp-inspector"), "--cli", "--config", config, "--server", "gateway"]

        def ask(*request):
            env = os.environ | {"HOME": home, "MCP_INSPECTOR_SECRET_STORE": "memory"}
            return json.loads(output([*command, "--method", *request], env=env))

        return ask("tools/list")["tools"], {
            name: ask("tools/call", "--tool-name", name, "--tool-args-json", json.dumps(arguments))
            for name, arguments in calls.items()
        }
