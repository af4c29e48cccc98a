import os
import subprocess
import sys

import pytest

from support.needs import ROOT, groups_not_named
from support.waiting import wait_until


def pytest_runtest_setup(item):
    if missing := groups_not_named(item):
        pytest.skip(f"add {','.join(sorted(missing))} to INFERSWEEP_TEST")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test whose groups are all named fails where it would skip."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and not groups_not_named(item):
        report.outcome = "failed"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is marked `isolated` again by itself, with no network but loopback."""
    if not pyfuncitem.get_closest_marker("isolated") or "INFERSWEEP_ISOLATED" in os.environ:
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


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Tests share no cache and no machine lock with the user, or with each other."""
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("INFERSWEEP_LOCK_DIR", str(tmp_path_factory.mktemp("lock") / "new"))


@pytest.fixture
def on_path(tmp_path_factory, monkeypatch):
    """Puts a shell script first on PATH."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def add(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return add


@pytest.fixture
def until():
    return wait_until


os.environ.update(
    DO_NOT_TRACK="1", DVC_NO_ANALYTICS="1", RAY_USAGE_STATS_ENABLED="0", VLLM_NO_USAGE_STATS="1"
)
