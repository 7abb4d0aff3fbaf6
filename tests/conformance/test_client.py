"""The suite as a server behind the gateway, which driver.py puts to work."""

import pytest
from suite import REVISIONS, scenarios

from harness import ROOT

# Unscored extensions of OAuth that the gateway does not have.
LEFT_OUT = {
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}
SCENARIOS = [s for r in REVISIONS for s in scenarios("client", r) if s.name not in LEFT_OUT]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: f"{s.revision}-{s.name}")
def test_client(scenario, tmp_path, record_property, monkeypatch):
    # Relative paths, because the suite splits the command at spaces.
    monkeypatch.chdir(ROOT / "tests")
    driver = "../target/interop/python/bin/python -m conformance.driver"
    scenario.run(tmp_path, record_property, "--command", driver)
