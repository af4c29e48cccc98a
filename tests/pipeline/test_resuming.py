"""No GPU time is spent twice: real Snakemake, with the simulated engine."""

import os
import signal
from itertools import pairwise

import pytest

from support.project import QUICK, UNHURRIED, eventually

SNAKEMAKE = ("snakemake", "--profile", "local")
VARIANTS = {"plain": {}, "small": {"server.args.max-num-seqs": 2}}


def test_only_what_is_missing_is_measured(project):
    project.write(variants=VARIANTS, sweep={"load.concurrency": [1, 2]})
    output = project.run(*SNAKEMAKE)
    first, launches = project.files(), project.launches()
    assert (len(first), len(launches)) == (4, 2)
    assert "results/exp/report.html" in output
    for record in project.records():
        assert record["simulated"] is True
        assert record["requests"] == {"attempted": 4, "succeeded": 4, "failed": 0, "errors": {}}
        assert (record["metrics"]["input_tokens"], record["metrics"]["output_tokens"]) == (32, 16)

    assert "nothing to measure" in project.run("snakemake", "--cores", "4", "--forceall")
    assert (project.files(), project.launches()) == (first, launches)

    project.write(variants=VARIANTS, sweep={"load.concurrency": [1, 2, 4]})
    project.run("infersweep", "run")
    second = project.files()
    assert len(second) == 6
    assert first.items() <= second.items()

    changed = {**VARIANTS, "small": {"server.args.max-num-seqs": 3}}
    project.write(variants=changed, sweep={"load.concurrency": [1, 2, 4]})
    status = project.status()
    missing = [p for p in status["experiments"][0]["points"] if p["status"] == "missing"]
    assert (status["done"], status["missing"]) == (3, 3)
    assert {(p["variant"], p["why"]) for p in missing} == {
        ("small", "server.args.max-num-seqs changed from 2 to 3")
    }
    project.run("infersweep", "run")
    assert len(project.files()) == 9
    assert second.items() <= project.files().items()
    assert (project.root / "results/exp/results.csv").read_text().count("\n") == 1 + 6

    project.write(variants=VARIANTS, sweep={"load.concurrency": [1, 2, 4]})
    assert project.status()["missing"] == 0


def test_one_json_as_the_target_measures_that_point_alone(project):
    project.write(sweep={"load.concurrency": [1, 2, 4]})
    names = [point["name"] for point in project.status()["experiments"][0]["points"]]
    target = f"results/exp/points/{names[1]}.json"
    project.run(*SNAKEMAKE, target)
    measured = project.files()
    assert list(measured) == [names[1]]

    project.run(*SNAKEMAKE, "--force", target)
    assert project.files() == measured
    assert "is no target" in project.run(*SNAKEMAKE, "results/exp/points/other.json", code=2)

    (project.root / target).unlink()
    assert project.status()["experiments"][0]["points"][1]["why"] == "its result was deleted"


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("driver", signal.SIGKILL),
        pytest.param("driver", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("group", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("group", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("block", signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_a_kill_leaves_no_process_and_the_same_command_finishes(project, victim, number):
    project.write(UNHURRIED, sweep={"load.seed": list(range(10))})
    with project.running(*SNAKEMAKE) as driver:
        eventually(project.files)
        assert project.processes("simulator")
        if victim == "group":
            os.killpg(driver.pid, number)
        elif victim == "block":
            project.processes("infersweep.measure")[0].send_signal(number)
        else:
            driver.send_signal(number)
        assert driver.wait(200) != 0
        eventually(lambda: not project.processes(), 60)
    kept = project.files()
    assert len(kept) < 10

    project.run(*SNAKEMAKE)
    assert len(project.files()) == 10
    assert kept.items() <= project.files().items()


def test_a_second_run_is_refused_and_cancel_ends_a_detached_one(project):
    project.write(UNHURRIED, sweep={"load.seed": list(range(400))})
    assert "in the background" in project.run("infersweep", "run", "--detach")
    assert "another run" in project.run("infersweep", "run", code=2)
    eventually(project.files)
    assert project.status()["driver"]

    assert "Ended the run" in project.run("infersweep", "cancel")
    eventually(lambda: not project.processes(), 60)
    status = project.status()
    assert (status["driver"], status["done"]) == (None, len(project.files()))
    assert "Nothing is running" in project.run("infersweep", "cancel")


def test_redo_replaces_only_what_it_names_and_a_corrupt_file_is_set_aside(project):
    project.write(sweep={"load.concurrency": [1, 2, 4]})
    project.run("infersweep", "run")
    one, two, four = (before := project.files())
    (project.root / f"results/exp/points/{four}.json").write_bytes(before[four][:100])

    output = project.run("infersweep", "run", "--redo", "load.concurrency=2")
    after = project.files()
    assert f"{four}.json is corrupt" in output
    assert list(project.files("corrupt").values()) == [before[four][:100]]
    assert [after[name] == before[name] for name in (one, two, four)] == [True, False, False]
    assert "no point matches" in project.run("infersweep", "run", "--redo", "stal", code=2)


@pytest.mark.slow
def test_a_redo_that_was_killed_goes_on_with_the_rest(project):
    project.write(UNHURRIED, sweep={"load.seed": list(range(6))})
    project.run("infersweep", "run")
    old, redo = project.files(), ("infersweep", "run", "--redo", "all")
    with project.running(*redo):
        eventually(lambda: project.files() != old)
    eventually(lambda: not project.processes(), 60)
    renewed = project.files().items() - old.items()

    project.run(*redo)
    assert renewed <= project.files().items()
    assert not project.files().items() & old.items()
    assert "6 of 6 points to measure" in project.run(*redo, "--dry-run")


@pytest.mark.slow
def test_a_failed_redo_keeps_the_old_result(project):
    script = project.root / "start.sh"
    script.write_text('test -e broken && exit 9\nexec python -m infersweep.launch.simulator "$@"\n')
    command = ["sh", {"file": str(script)}, "--port", "{port}", "--model", "{model}"]
    server = {"engine": "command", "model": "m", "command": command}
    project.write(server=server, load=QUICK["load"] | {"tokenizer": "words"})
    project.run("infersweep", "run")
    before = project.files()

    (project.root / "broken").touch()
    assert "exited with 9" in project.run("infersweep", "run", "--redo", "all", code=1)
    assert project.files() == before
    assert (project.root / f"results/exp/runs/{next(iter(before))}/samples.parquet").exists()
    status = project.run("infersweep", "status")
    assert "1 done, 0 missing, 0 failed" in status
    assert "--redo kept the old result" in status
    assert "exited with 9" in status


@pytest.mark.slow
def test_launches_never_overlap_whatever_the_cores(project):
    project.write(sweep={"server.args.max-num-seqs": [1, 2, 3]})
    project.run("snakemake", "--cores", "8")
    spans = sorted(
        (record["provenance"]["started_at"], record["provenance"]["ended_at"])
        for record in project.records()
    )
    assert len(spans) == 3
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))


@pytest.mark.slow
def test_progress_counts_the_same_point_in_two_experiments_twice(project):
    project.write(name="one")
    project.write(name="two")
    assert "[2/2]" in project.run("infersweep", "run", "one", "two")
