"""`merge` as a command, with real git and DVC."""

import json

import pytest

from support.experiments import experiment
from support.nights import store_night
from support.project import QUICK, Project, new_project

GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.org")


def share(project):
    project.run("dvc", "repro")
    project.run("git", "add", "--all")
    project.run(*GIT, "commit", "--quiet", "--message", "Measure")
    project.run("dvc", "push")


def test_a_renamed_experiment_takes_its_points_over(project):
    store_night(project.root / "results", experiment(QUICK, name="old"), 0, lambda _: 100)
    assert "is the results folder itself" in project.run("infersweep", "merge", "results", code=2)
    assert "1 result added" in project.run("infersweep", "merge", "results/old", "--into", "exp")
    assert project.files() == project.files(name="old") != {}


@pytest.mark.slow
def test_two_clones_measure_and_one_merges_the_other(tmp_path):
    mine = new_project(tmp_path / "mine", experiments=["experiments/team-*.yaml"])
    mine.write(name="team-both")
    mine.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    mine.run("git", "add", "--all")
    mine.run(*GIT, "commit", "--quiet", "--message", "Begin")
    mine.run("git", "clone", "--quiet", ".", tmp_path / "theirs")
    theirs = Project(tmp_path / "theirs")
    theirs.write(name="team-theirs")
    share(theirs)
    mine.write(name="team-both", sweep={"load.concurrency": [1, 2]})
    share(mine)
    [(twice, their_point)] = theirs.files(name="team-both").items()
    my_points = mine.files(name="team-both")

    mine.run("git", "fetch", "--quiet", tmp_path / "theirs", "HEAD:colleague")
    assert "1 result added" in mine.run("infersweep", "merge", "colleague", "--results", "../copy")
    assert "dvc.lock" in mine.run(*GIT, "merge", "colleague", code=1)
    assert "the one that was here counts" in mine.run("infersweep", "merge")
    mine.run(*GIT, "commit", "--quiet", "--no-edit")
    assert mine.run("git", "status", "--short") == ""
    assert mine.files(name="team-both") == my_points
    assert mine.files(name="team-theirs") == theirs.files(name="team-theirs")
    [kept] = mine.root.glob(f"results/team-both/superseded/*/points/{twice}.json")
    assert kept.read_bytes() == their_point
    assert (kept.parents[1] / "runs" / twice / "samples.parquet").exists()
    assert len(json.loads((mine.root / "metrics/headline.json").read_text())) == 2
    assert "superseded" in mine.run(
        "dvc", "list", "--dvc-only", ".", "results/team-both", "--rev", "HEAD"
    )
    assert mine.run("dvc", "repro").count("nothing to measure") == 2
