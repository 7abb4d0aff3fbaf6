"""Ends the run with the scores, and with every check that the suite skipped."""

from collections import defaultdict

import pytest


@pytest.fixture(autouse=True)
def score_line(request, scenario, record_property):
    route = request.node.callspec.params.get("route", "gateway")
    kind = "scored" if scenario.scored else "unscored"
    record_property("score line", f"{scenario.role} {scenario.revision} {route}, {kind}")


def pytest_terminal_summary(terminalreporter):
    lines = defaultdict(list)
    for outcome in ["passed", "failed", "error", "skipped", "xfailed"]:
        for report in terminalreporter.getreports(outcome):
            if line := dict(getattr(report, "user_properties", [])).get("score line"):
                lines[line].append(report)
    if lines:
        terminalreporter.section("conformance")
    for line, reports in sorted(lines.items()):
        passed = sum(report.passed for report in reports)
        terminalreporter.line(f"{line}: {passed}/{len(reports)}")
        for report in reports:
            for key, check in report.user_properties:
                if key == "skipped check":
                    terminalreporter.line(f"    skipped {check}")
