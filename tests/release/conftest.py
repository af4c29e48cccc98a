import pytest

from support.release_1 import unpacked


@pytest.fixture
def old_project(tmp_path):
    """A copy of the project that release 1 made and measured in."""
    return unpacked(tmp_path)
