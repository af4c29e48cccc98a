"""Every key of release 1, every default that counts in an id, and the ids themselves."""

import json

import pytest

from support.release_1 import RELEASE, frozen, planned_names, settings_in, shut_in

THEN = frozen("settings")


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    printed = shut_in(tmp_path_factory.mktemp("schema")).run("infersweep", "schema")
    return settings_in(json.loads(printed))


def test_every_key_is_still_there(now):
    assert THEN.keys() - now.keys() == set()


@pytest.mark.parametrize("what", ["types", "choices"])
def test_every_key_takes_what_it_took(now, what):
    lost = {key: set(old[what]) - set(now[key][what]) for key, old in THEN.items()}
    assert {key: each for key, each in lost.items() if each and now[key][what]} == {}


def test_no_section_of_release_1_requires_another_key(now):
    sections = {key.rpartition(".")[0] for key in THEN}
    required = {key for key in now if now[key]["required"] and key.rpartition(".")[0] in sections}
    assert required - {key for key in THEN if THEN[key]["required"]} == set()


def test_no_default_that_counts_in_an_id_has_changed(now):
    """Ids leave defaults out, so a new default would give an old point's id to another load."""
    defaults = frozen("id-defaults")
    assert {key: now[key]["default"] for key in defaults if key in now} == defaults


def test_no_key_has_entered_or_left_the_id(now):
    sections = ("hardware", "server", "load", "accuracy", "observe.profilers")
    counted = {key for key in THEN if key.startswith(sections) and now[key]["in_id"]}
    assert counted == frozen("id-defaults").keys()


def test_varied_experiments_keep_their_ids(tmp_path):
    assert planned_names(shut_in(tmp_path), RELEASE / "ids") == frozen("ids")


def test_the_examples_that_init_copied_keep_their_ids(old_project):
    examples = frozen("example-ids")
    assert planned_names(old_project, *examples) == examples
