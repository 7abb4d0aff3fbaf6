"""The same server as reporter.cjs, for uvx."""

import json
import os
import sys
from pathlib import Path


def report():
    starts = Path(f"{__file__}.starts")
    with starts.open("a") as file:
        file.write(".")
    return {
        "version": "VERSION",
        "file": __file__,
        "starts": starts.stat().st_size,
        "parent": Path(f"/proc/{os.getppid()}/comm").read_text().strip(),
        "args": sys.argv[1:],
        "cwd": os.getcwd(),
        "env": dict(os.environ),
    }


RESULTS = {
    "initialize": lambda: {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "reporter", "version": "VERSION"},
    },
    "tools/list": lambda: {"tools": [{"name": "report", "inputSchema": {"type": "object"}}]},
    "tools/call": lambda: {"content": [{"type": "text", "text": json.dumps(report())}]},
}


def main():
    for request in map(json.loads, sys.stdin):
        result = RESULTS.get(request["method"])
        error = {"code": -32601, "message": "unknown method"}
        reply = {"result": result()} if result else {"error": error}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
