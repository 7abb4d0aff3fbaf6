"""Real servers of several ages behind one gateway, used by real clients."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from clients import inspector, python_sdk, typescript_sdk

from harness import (
    PEERS,
    ROOT,
    free_port,
    gateway,
    local_url,
    mount,
    npm_program,
    serving,
    write_config,
)

SERVERS = Path(__file__).with_name("servers")
PAGE = "<h1>Served from loopback</h1>"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    page = tmp_path_factory.mktemp("site") / "page.html"
    page.write_text(PAGE)
    return page


@pytest.fixture(scope="module")
def page_url(page):
    port = free_port()
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", page.parent, str(port)]
    with serving(local_url(port, f"/{page.name}"), command) as url:
        yield url


@pytest.fixture(scope="module")
def config(page, tmp_path_factory):
    uvx = [shutil.which("uvx"), "--offline", "--python", sys.executable]
    uvx += ["--cache-dir", f"{PEERS}/uvx", "--constraints", f"{ROOT}/tests/harness/python.txt"]
    port = free_port()
    with serving(local_url(port), [sys.executable, SERVERS / "adder.py", str(port)]) as adder:
        servers = {
            "fetch": mount([*uvx, "mcp-server-fetch", "--allow-private-ips"]),
            "files": mount([npm_program("mcp-server-filesystem"), str(page.parent)]),
            "chinese": mount([f"{PEERS}/python-old/bin/python", f"{SERVERS}/chinese.py"]),
            "adder": mount(adder),
        }
        yield write_config(tmp_path_factory.mktemp("config"), servers, sysmon=True)


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("client", [inspector, typescript_sdk, python_sdk])
def test_every_server_answers(client, transport, config, page, page_url, tmp_path):
    calls = {
        "fetch__fetch": {"url": page_url, "raw": True},
        "files__read_text_file": {"path": str(page)},
        "chinese__greet": {"name": "世界"},
        "adder__add": {"a": 2, "b": 3},
        "sysmon__get_memory_status": {},
    }
    with gateway(transport, config, tmp_path) as endpoint:
        tools, results = client(endpoint, calls)

    descriptions = {tool["name"]: tool["description"] for tool in tools}
    assert calls.keys() <= descriptions.keys()
    assert descriptions["chinese__greet"] == "向某人问好。"

    assert [result for result in results.values() if result.get("isError")] == []
    texts = {name: result["content"][0]["text"] for name, result in results.items()}
    assert PAGE in texts["fetch__fetch"]
    assert texts["files__read_text_file"] == PAGE
    assert texts["chinese__greet"] == "你好，世界！"
    assert results["adder__add"]["structuredContent"] == {"result": 5}
    assert re.match(r"Memory: .+ of .+ used", texts["sysmon__get_memory_status"])
    assert results["sysmon__get_memory_status"]["structuredContent"]
