import os

import pytest

from support.needs import skip_unless_available


def pytest_runtest_setup(item):
    skip_unless_available(item)


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Tests share no cache and no machine lock with the user, or with each other."""
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("INFERSWEEP_LOCK_DIR", str(tmp_path_factory.mktemp("lock")))


os.environ.update(
    DO_NOT_TRACK="1", DVC_NO_ANALYTICS="1", RAY_USAGE_STATS_ENABLED="0", VLLM_NO_USAGE_STATS="1"
)
