"""The suite as a server behind the gateway, which driver.py puts to work."""

import pytest
from suite import REVISIONS, scenarios

from harness import ROOT

# The gateway has no OAuth client.
SCENARIOS = [s for r in REVISIONS for s in scenarios("client", r) if not s.name.startswith("auth/")]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: f"{s.revision}-{s.name}")
def test_client(scenario, tmp_path, record_property, monkeypatch):
    # Relative paths, because the suite splits the command at spaces.
    monkeypatch.chdir(ROOT / "tests")
    driver = "../target/interop/python/bin/python -m conformance.driver"
    scenario.run(tmp_path, record_property, "--command", driver)
