import itertools

import pytest

from support.loads import load_of, measure, new_client

_seeds = itertools.count(1000)


@pytest.fixture(scope="module")
def shared_client():
    with new_client() as client:
        yield client


@pytest.fixture
def send(shared_client, tmp_path):
    """Measures a load. Each call has its own seed, so that one client's workers serve all tests."""

    def run(server, job=None, **keys):
        load = load_of(**{"seed": next(_seeds), **keys})
        return measure(shared_client, getattr(server, "url", server), tmp_path, load, **job or {})

    return run
