import pytest

from support.clients import noting_server


@pytest.fixture
def server():
    with noting_server() as running:
        yield running
