"""Tunings of the simulator, through the real commands."""

import json
import random
import time

import pytest

from infersweep.config.site import read_site
from infersweep.errors import UsageError
from infersweep.plan.expand import read_experiment
from support.project import eventually
from support.tunings import KNOWN_OPTIMUM, SMALL, answer, assert_found_the_optimum, trials

RUN = ("infersweep", "run")


def planned(project, **changes):
    return read_experiment(project.write(SMALL, **changes), read_site())


def test_trials_are_the_grids_own_points(project):
    assert planned(project).targets == planned(project, tune=None).targets


def test_other_load_keys_make_scenarios(project):
    sweep = SMALL["sweep"] | {"length": {"short": {"load.seed": 1}, "long": {"load.seed": 2}}}
    over = planned(project, sweep=sweep).options.tune.over
    assert over == ("variant", "server.args.tpot-ms", "load.concurrency")
    with pytest.raises(UsageError, match="no axis lenght; did you mean length"):
        planned(project, sweep=sweep, tune={"over": ["lenght"]})


def test_a_search_gives_the_loads_that_it_would_probe(project):
    search = {"over": "load.concurrency", "min": 1, "max": 6}
    plain = planned(project, sweep={}, search=search, tune=None).targets[0]
    tuned = planned(project, sweep={}, search=search).targets
    assert [each.id for each in tuned] == [plain.probe(load).id for load in range(1, 7)]


@pytest.mark.slow
@pytest.mark.overnight
def test_a_small_tuning_from_its_dry_run_to_its_winners_experiment(project):
    project.write(SMALL, tune={"metric": "output_tokens_per_s_per_gpu"})
    assert "needs GPUs" in project.run(*RUN, code=2)
    project.write(SMALL)
    assert "6 points on 2 servers" in project.run(*RUN, "--dry-run")
    project.run("snakemake", "--profile", "local", "results/exp/tuning.json")
    [winner] = answer(project)["winners"]
    assert winner["settings"] == {"server.args.tpot-ms": 10, "load.concurrency": 4}
    assert winner["meets_slo"] is True
    # 4 streams take 60 ms a token on the baseline, and 30 ms on the winner.
    assert winner["ratio"]["value"] == pytest.approx(2, rel=0.2)
    stopped = {trial["point"] for trial in trials(project) if trial["state"] == "stopped"}
    assert stopped
    assert stopped.isdisjoint(project.files())

    # A request takes four or five steps of 30 ms, so 4 streams make 27 to 33 requests/s.
    sizing = json.loads((project.root / "results/exp/sizing.json").read_text())["sizings"][0]
    assert sizing["size"] == {"replicas": 3, "gpus": None, "monthly_cost": 3 * 2 * 730}

    assert "nothing to measure" in project.run(*RUN)
    assert "tpot-ms=10" in project.run("infersweep", "status")
    pasted = read_experiment(project.write(winner["experiment"], "pasted"), read_site())
    assert [target.name for target in pasted.targets] == [winner["named"]["point"]]

    before = project.files()
    project.write(SMALL, tune=None)
    assert "75 requests/s within the SLO takes 3 replicas" in project.run(*RUN)
    assert before.items() <= project.files().items()
    assert stopped <= project.files().keys()
    assert not (project.root / "results/exp/tuning.json").exists()


@pytest.mark.slow
def test_killed_at_random_it_finds_the_optimum_and_measures_nothing_twice(project):
    project.write(KNOWN_OPTIMUM)
    with project.running(*RUN):
        eventually(lambda: len(project.files()) >= 2)
        time.sleep(random.Random(0).uniform(0, 2))
    eventually(lambda: not project.processes())
    before = project.files()
    project.run(*RUN)
    assert before.items() <= project.files().items()
    assert_found_the_optimum(project)


def test_a_tuning_in_which_nothing_starts_fails(project):
    project.write(SMALL, server={"engine": "sim", "env": {"PYTHONHASHSEED": "none"}})
    assert "No trial has a figure" in project.run(*RUN, code=1)
    assert answer(project)["spent"]["launches"] == 2


@pytest.mark.slow
@pytest.mark.overnight
def test_each_scenario_of_a_search_gets_its_own_winner(project):
    sweep = {"server.args.tpot-ms": SMALL["sweep"]["server.args.tpot-ms"]}
    sweep["load.input_tokens"] = [8, 16]
    project.write(SMALL, sweep=sweep, search={"over": "load.concurrency", "min": 1, "max": 4})
    project.run(*RUN)
    found = {each["scenario"]["load.input_tokens"]: each for each in answer(project)["winners"]}
    assert found.keys() == {8, 16}
    for winner in found.values():
        assert (winner["settings"]["server.args.tpot-ms"], winner["verdict"]) == (10, "better")
        assert winner["settings"]["load.concurrency"] == 4
    assert "nothing to measure" in project.run(*RUN)
