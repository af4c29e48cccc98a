import os
import subprocess
import sys

import pytest

from support.clients import noting_server
from support.needs import ROOT


@pytest.fixture
def server():
    with noting_server() as running:
        yield running


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test of a real program is run again by itself, with no network but loopback."""
    is_isolated = "INFERSWEEP_ISOLATED" in os.environ
    if not pyfuncitem.get_closest_marker("real") or is_isolated:
        return None
    again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    ran = subprocess.run(
        [ROOT / "tests/support/loopback-only", "env", "INFERSWEEP_ISOLATED=1", *again],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0 and "1 passed" in ran.stdout, ran.stdout + ran.stderr
    return True
