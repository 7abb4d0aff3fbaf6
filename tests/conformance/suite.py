"""Runs one scenario of the official conformance suite, and judges its checks."""

import json
import subprocess
from typing import NamedTuple

import pytest
import yaml

from harness import PATIENCE, PEERS, npm_program

REVISIONS = ["2025-11-25", "2026-07-28"]
REQUIREMENTS = PEERS / "node_modules/@modelcontextprotocol/conformance/requirements"


class Scenario(NamedTuple):
    role: str
    revision: str
    name: str
    scored: bool

    def run(self, folder, record_property, *target):
        """Fails on a failure or a warning. Skipped checks are recorded for the summary."""
        command = [npm_program("conformance"), self.role, *target, "--output-dir", folder]
        command += ["--scenario", self.name, "--spec-version", self.revision, "--force"]
        status = subprocess.run(command, timeout=PATIENCE, check=False).returncode
        [results] = folder.glob("**/checks.json")
        checks = json.loads(results.read_text())

        def having(*statuses):
            found = (check for check in checks if check["status"] in statuses)
            return [f"{c['name']}: {c.get('errorMessage', c['description'])}" for c in found]

        for check in having("SKIPPED"):
            record_property("skipped check", check)
        if faults := having("FAILURE", "WARNING"):
            pytest.fail("\n".join(faults), pytrace=False)
        assert status == 0, "the suite or its client failed"
        if not self.scored and not having("SUCCESS"):
            pytest.skip("the suite ran no check")
        assert having("SUCCESS"), "the suite ran no check"


def scenarios(role, revision):
    """What the suite requires of a "server" or a "client", then what it runs without scoring."""
    listed = yaml.safe_load((REQUIREMENTS / f"{revision}.yaml").read_text())
    unscored = [entry["scenario"] for entry in listed["not_scored"] if entry["leg"] == role]
    return [
        Scenario(role, revision, name, name not in unscored) for name in listed[role] + unscored
    ]
