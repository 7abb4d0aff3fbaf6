import socket

import pytest


def pytest_sessionstart():
    if any(name != "lo" for _, name in socket.if_nameindex()):
        pytest.exit("these tests run only where loopback is alone: use tests/harness/run", 2)
