"""The suite as a client of the gateway, which has the fixture server behind it.

The "direct" route leaves the gateway out, to tell the fixture's faults from the gateway's.
"""

from contextlib import ExitStack

import pytest
from suite import REVISIONS, scenarios

from harness import example, free_port, gateway, local_url, mount, serving, write_config

# This one needs a server that closes its stream in mid-call, which rmcp's handlers cannot do.
LEFT_OUT = {"server-sse-polling"}
SCENARIOS = [s for r in REVISIONS for s in scenarios("server", r) if s.name not in LEFT_OUT]


@pytest.fixture(params=["direct", "gateway-to-http", "gateway-to-stdio"])
def route(request):
    return request.param


@pytest.fixture
def url(route, scenario, tmp_path):
    with ExitStack() as running:
        server = [example("conformance-fixture")]
        if route != "gateway-to-stdio":
            port = free_port()
            server = running.enter_context(serving(local_url(port), [*server, f"127.0.0.1:{port}"]))
        if route != "direct":
            table = mount(server, prefix="", roots=True, protocol=scenario.revision)
            config = write_config(tmp_path, {"fixture": table})
            server = running.enter_context(gateway("http", config, tmp_path / "state"))
        yield server


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: f"{s.revision}-{s.name}")
def test_server(scenario, url, tmp_path, record_property):
    scenario.run(tmp_path, record_property, "--url", url)
