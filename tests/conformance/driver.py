"""The client that the suite starts, with its mock server's URL as the argument.

It mounts that URL in a gateway and acts out the scenario over stdio. It always speaks 2025-11-25,
so whatever the suite sees of a newer revision is the gateway's own work. Where the gateway says to
run `mcpbay login`, it does that, and stands in for the browser.
"""

import itertools
import json
import os
import sys
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

from harness import GATEWAY, PATIENCE, gateway, mount, write_config

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
# How often a person would log in for one call before giving up.
MOST_LOGINS = 3


class Client:
    def __init__(self, process):
        self.process = process
        self.ids = itertools.count()
        self.request(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={"elicitation": {}, "roots": {}, "sampling": {}},
            clientInfo={"name": "conformance-driver", "version": "1"},
        )
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method, **params):
        self.send(id=next(self.ids), method=method, params=params)
        for message in map(json.loads, self.process.stdout):
            if "method" not in message:
                assert "result" in message, message
                return message["result"]
            if "id" in message:
                self.send(id=message["id"], result=answer(message))
        raise EOFError("the gateway exited")

    def wait_until_logged(self, words):
        for line in self.process.stderr:
            sys.stderr.write(line)
            if words in line:
                return
        raise EOFError("the gateway exited")

    def list(self, kind="tools"):
        return self.request(f"{kind}/list")[kind]

    def call(self, name, arguments=None):
        result = self.request("tools/call", name=name, arguments=arguments or {})
        assert not result.get("isError"), result


def answer(question):
    """Accepts a form with its defaults: the only question that the mock servers ask."""
    assert question["method"] == "elicitation/create", question
    fields = question["params"]["requestedSchema"]["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": defaults}


def call_every_tool(client):
    for tool in client.list():
        required = tool["inputSchema"].get("required", [])
        client.call(tool["name"], dict.fromkeys(required, "text"))


def make_given_calls(client):
    for call in CONTEXT["toolCalls"]:
        client.call(call["name"], call["arguments"])


def use_one_of_each(client):
    client.call(client.list()[0]["name"])
    client.request("resources/read", uri=client.list("resources")[0]["uri"])
    client.request("prompts/get", name=client.list("prompts")[0]["name"])


def echo_schema(client):
    schemas = {tool["name"]: tool["inputSchema"] for tool in client.list()}
    client.call("json_schema_echo", {"schema": schemas["json_schema_2020_12_tool"]})


def call_with_logins(client):
    """Gives up quietly, since some scenarios must end in a refusal. The suite judges which."""
    for logins in itertools.count():
        client.list()
        result = client.request("tools/call", name="test-tool", arguments={})
        if not result.get("isError"):
            return
        assert "run `mcpbay login mock`" in result["content"][0]["text"], result
        if logins == MOST_LOGINS or not log_in():
            return
        client.wait_until_logged("credentials have changed")


def log_in():
    with Popen([GATEWAY, "login", "mock", "--no-browser"], stdout=PIPE, text=True) as login:
        if address := login.stdout.readline():
            build_opener(ProxyHandler({})).open(address.strip(), timeout=PATIENCE).close()
    return login.returncode == 0


def oauth_settings():
    settings = {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}
    if "client-credentials" in SCENARIO:
        settings["grant"] = "client_credentials"
    names = {"private_key_pem": "private_key", "signing_algorithm": "algorithm"}
    given = ["client_id", "client_secret", *names]
    return settings | {names.get(key, key): CONTEXT[key] for key in given if key in CONTEXT}


# By the scenario's name up to any slash, so that one entry serves a family such as auth/*.
SCRIPTS = {
    "auth": call_with_logins,
    "elicitation-sep1034-client-defaults": call_every_tool,
    "http-custom-headers": make_given_calls,
    "http-invalid-tool-headers": call_every_tool,
    "http-standard-headers": use_one_of_each,
    "initialize": Client.list,
    "json-schema-2020-12-preservation": echo_schema,
    "json-schema-ref-no-deref": Client.list,
    "request-metadata": Client.list,
    "sep-2322-client-request-state": call_every_tool,
    "sse-retry": call_every_tool,
    "tools_call": lambda client: client.call("add_numbers", {"a": 2, "b": 3}),
}


def main(url, folder):
    script = SCRIPTS[SCENARIO.partition("/")[0]]
    # Unpinned, the gateway would open in the era of its caller, and the modern mocks fault that.
    revision = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
    table = mount(url, prefix="", roots=True, protocol=revision, oauth=oauth_settings())
    config = write_config(folder, {"mock": table})
    os.environ.update(MCPBAY_CONFIG=str(config), MCPBAY_STATE_DIR=str(folder / "state"))
    with (
        gateway("stdio", config, folder / "state") as command,
        Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process,
    ):
        try:
            script(Client(process))
        finally:
            sys.stderr.write(process.communicate()[1])


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
