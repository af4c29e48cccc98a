"""Which tests can run here. The everyday tests need nothing but Python.

INFERSWEEP_TEST names the further groups to run, with commas: `slow,hub,docker,llamacpp`. A group
that is named must work: its tests fail, and never skip, when its parts are missing.
"""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GROUPS = ("slurm", "ray", "docker", "browser", "hub", "slow", "overnight", "root")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def skip_unless_available(item):
    asked = set(os.environ.get("INFERSWEEP_TEST", "").split(","))
    needed = {group for group in GROUPS if item.get_closest_marker(group)}
    needed |= {name for marker in item.iter_markers("real") for name in marker.args}
    if missing := needed - asked:
        pytest.skip(f"add {','.join(sorted(missing))} to INFERSWEEP_TEST")


def real_env(name):
    """The environment of a real engine or client: a folder under INFERSWEEP_TEST_ENVS."""
    folder = Path(os.environ.get("INFERSWEEP_TEST_ENVS", ROOT / ".envs")) / name
    assert (folder / "bin").is_dir(), f"{folder} is missing; see docs/development.md"
    return folder


def outside_data(*parts):
    """Other people's files, which lie beside the checkout and never in it."""
    path = Path(os.environ.get("INFERSWEEP_TEST_DATA", ROOT.parent / "shared" / "data"), *parts)
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path
