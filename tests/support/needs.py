"""Which tests can run here. The everyday tests need nothing but Python.

INFERSWEEP_TEST names the further groups to run, with commas: `slow,hub,docker,llamacpp`. A group
that is named must work: its tests fail, and never skip, when its parts are missing.
"""

import json
import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
GROUPS = ("slurm", "ray", "docker", "browser", "hub", "slow", "overnight", "root", "data")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def groups_not_named(item):
    asked = set(os.environ.get("INFERSWEEP_TEST", "").split(","))
    needed = {group for group in GROUPS if item.get_closest_marker(group)}
    needed |= {name for marker in item.iter_markers("real") for name in marker.args}
    return needed - asked


def real_env(name):
    """The environment of a real engine or client: a folder under INFERSWEEP_TEST_ENVS."""
    folder = Path(os.environ.get("INFERSWEEP_TEST_ENVS", ROOT / ".envs")) / name
    assert (folder / "bin").is_dir(), f"{folder} is missing; see docs/development.md"
    return folder


def outside_data(*parts):
    """Other people's files, which are never in the checkout. For the group `data` alone."""
    folder = os.environ.get("INFERSWEEP_TEST_DATA")
    assert folder, "set INFERSWEEP_TEST_DATA to the folder of outside data"
    path = Path(folder, *parts)
    assert path.exists(), f"{path} is absent"
    return path


def made_up_sharegpt(folder):
    """A file of 40 short conversations in ShareGPT's layout."""
    things = ["river", "engine", "garden", "market", "bridge", "comet", "library", "harbour"]
    places = ["in the north", "by the sea", "at night", "in winter", "on a hill"]
    rows = [
        {
            "conversations": [
                {"from": "human", "value": f"Describe a {thing} {place}, in a few words."},
                {"from": "gpt", "value": f"A {thing} {place} is quiet, old and worth a visit."},
            ]
        }
        for thing in things
        for place in places
    ]
    (file := folder / "conversations.json").write_text(json.dumps(rows))
    return file
