"""server-everything gives the same lists and results directly and through the gateway."""

import base64
import re
from contextlib import contextmanager

import pytest
from clients import transcripts

from harness import free_port, gateway, local_url, mount, npm_program, serving, write_config

TRANSPORTS = ["stdio", "http", "sse"]
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "roots": {}, "sampling": {}}

CALLS = [
    ("echo", {"message": 'line one\nline "two" \\ 你好 😀'}),
    ("echo", {"message": 7}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-resource-links", {"count": 4}),
    ("get-resource-reference", {"resourceType": "Blob", "resourceId": 2}),
    ("get-roots-list", {}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-sum", {"a": 0.1, "b": 1e21}),
    ("get-tiny-image", {}),
    ("gzip-file-as-resource", {"name": "a.gz", "data": "data:,abc", "outputType": "resourceLink"}),
    ("trigger-elicitation-request", {}),
    ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
    ("trigger-sampling-request", {"prompt": "What is the answer?"}),
    ("trigger-url-elicitation", {"url": "http://localhost/consent", "elicitationId": "one"}),
]
# These tell of the process's environment or the session's id.
NOT_CALLED = {"get-env", "toggle-simulated-logging", "toggle-subscriber-updates"}
PROMPTS = {
    "args-prompt": {"city": "杭州"},
    "completable-prompt": {"department": "Sales", "name": "Eve"},
    "resource-prompt": {"resourceType": "Text", "resourceId": "1"},
    "simple-prompt": {},
}
RESOURCES = [
    "demo://resource/static/document/features.md",
    "demo://resource/dynamic/text/1",
    "demo://resource/dynamic/blob/2",
    "demo://resource/session/a.gz",  # the link that the gzip tool returned
]


def steps(name_prefix="", uri_prefix=""):
    def named(name, **params):
        return {"name": name_prefix + name, **params}

    def complete(ref, argument, value, **params):
        return ["complete", {"ref": ref, "argument": {"name": argument, "value": value}, **params}]

    template = uri_prefix + "demo://resource/dynamic/text/{resourceId}"
    prompt = named("completable-prompt", type="ref/prompt")
    return [
        ["listTools"],
        ["listPrompts"],
        ["listResources"],
        ["listResourceTemplates"],
        *(["callTool", named(n, arguments=a, _meta={"progressToken": n})] for n, a in CALLS),
        *(["getPrompt", named(name, arguments=arguments)] for name, arguments in PROMPTS.items()),
        ["getPrompt", named("args-prompt", arguments={})],
        *(["readResource", {"uri": uri_prefix + uri}] for uri in RESOURCES),
        complete({"type": "ref/resource", "uri": template}, "resourceId", "3"),
        complete(prompt, "name", "E", context={"arguments": {"department": "Sales"}}),
        ["subscribeResource", {"uri": uri_prefix + RESOURCES[0]}],
        ["unsubscribeResource", {"uri": uri_prefix + RESOURCES[0]}],
        ["setLoggingLevel", "error"],
    ]


def map_strings(value, change, key=None):
    """A copy of a JSON value, with change(key, string) in place of each string."""
    if isinstance(value, dict):
        return {key: map_strings(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, key) for item in value]
    return change(key, value) if isinstance(value, str) else value


def without_clock(key, text):
    if key == "blob":
        text = base64.b64decode(text).decode("latin-1")
    return re.sub(r"created at .*", "created", text)


def prefix_uri(key, text):
    is_ours = key in ("uri", "uriTemplate") and text.startswith("demo:")
    return f"all+{text}" if is_ours else text


@contextmanager
def everything(transport):
    program = npm_program("mcp-server-everything")
    if transport == "stdio":
        yield [program, "stdio"]
        return
    mode, path = {"http": ("streamableHttp", "/mcp"), "sse": ("sse", "/sse")}[transport]
    port = free_port()
    with serving(local_url(port, path), [program, mode], PORT=str(port)) as url:
        yield url


@pytest.fixture(scope="module", params=TRANSPORTS)
def upstream(request):
    with everything(request.param) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def expected(upstream):
    """What the server says directly, with the changes that the gateway is meant to make."""
    said = map_strings(transcripts(upstream, steps(), CAPABILITIES), without_clock)
    tools, prompts = said[0][0]["result"]["tools"], said[1][0]["result"]["prompts"]
    # A tool that runs only as a 2025-11-25 task cannot be called through the gateway.
    tools[:] = [t for t in tools if t.get("execution", {}).get("taskSupport") != "required"]
    assert {tool["name"] for tool in tools} == dict(CALLS).keys() | NOT_CALLED
    assert {prompt["name"] for prompt in prompts} == PROMPTS.keys()
    for item in tools + prompts:
        item["name"] = f"all__{item['name']}"
    return map_strings(said, prefix_uri)


@pytest.mark.parametrize("transport", TRANSPORTS, ids=lambda transport: f"from-{transport}")
def test_the_gateway_changes_only_names_and_uris(transport, upstream, expected, tmp_path):
    config = write_config(tmp_path, {"all": mount(upstream, roots=True)})
    prefixed = steps("all__", "all+")
    with gateway(transport, config, tmp_path / "state") as endpoint:
        heard = map_strings(transcripts(endpoint, prefixed, CAPABILITIES), without_clock)
    for step, relayed, direct in zip(prefixed, heard, expected, strict=True):
        assert relayed == direct, step
