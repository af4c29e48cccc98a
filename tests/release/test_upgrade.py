"""A project of release 1 runs on, and measures nothing again."""

import json

import pyarrow.parquet as pq
import pytest

from support.release_1 import EVERY, frozen, rows_of

STORED = ("points", "searches", "accuracy", "runs", "launches", "failed", "corrupt")


def stored(project):
    """All that measuring left. A launch or a measurement adds to it; a report doesn't."""
    results = project.root / "results"
    paths = [path for shelf in STORED for path in results.glob(f"*/{shelf}/**/*")]
    return {
        str(path.relative_to(results)): path.is_file() and path.read_bytes()
        for path in paths
        if path.name != "report.md"
    }


def assert_untouched(project, before):
    after = stored(project)
    assert len(before) > 100
    assert [path for path in before | after if before.get(path) != after.get(path)] == []


def keys_in(data, path=""):
    if isinstance(data, list):
        return {key for item in data for key in keys_in(item, f"{path}[]")}
    if isinstance(data, dict):
        return {path}.union(*(keys_in(item, f"{path}.{key}") for key, item in data.items()))
    return {path}


def test_status_finds_every_result_as_it_was_left(old_project):
    def states(status):
        return {
            (experiment["name"], point["name"]): (point["status"], point["variant"], point["stale"])
            for experiment in status["experiments"]
            for point in experiment["points"]
        }

    then, now = frozen("status"), old_project.status(*EVERY)
    assert states(now) == states(then)
    counts = ("total", "done", "missing", "failed", "skipped", "invalid", "stale")
    assert [now[count] for count in counts] == [then[count] for count in counts]
    assert keys_in(then) - keys_in(now) == set()


@pytest.mark.slow
def test_snakemake_measures_nothing_and_writes_the_report(old_project):
    before, report = stored(old_project), old_project.root / "results/online/report.html"
    report.unlink()
    old_project.run("snakemake", "--profile", "local")
    assert_untouched(old_project, before)
    assert report.exists()


@pytest.mark.slow
def test_each_kind_of_result_is_still_a_target(old_project):
    before = stored(old_project)
    targets = [
        f"results/{name}/{shelf}/{next(iter(old_project.files(shelf, name)))}.json"
        for name, shelf in (("online", "points"), ("search", "searches"), ("accuracy", "accuracy"))
    ]
    old_project.run("snakemake", "--cores", "1", "--force", *targets)
    assert_untouched(old_project, before)


@pytest.mark.slow
def test_dvc_repro_measures_nothing_and_gathers_the_same_metrics(old_project):
    before = stored(old_project)
    headline, curves = (old_project.root / "metrics" / n for n in ("headline.json", "curves.csv"))
    keys, columns = keys_in(json.loads(headline.read_text())), rows_of(curves)[0].keys()
    headline.unlink()
    curves.unlink()
    old_project.run("dvc", "repro")
    assert_untouched(old_project, before)
    assert keys - keys_in(json.loads(headline.read_text())) == set()
    assert columns - rows_of(curves)[0].keys() == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("infersweep run failed --skip-failed", 1),
        ("infersweep run gated --profile local --results results", 3),
        (
            "snakemake --profile local --config experiments=config/experiments/command.yaml "
            "redo=stale skip_failed=true",
            0,
        ),
    ],
)
def test_a_run_on_stored_results_ends_as_it_did(old_project, command, code):
    before = stored(old_project)
    old_project.run(*command.split(), code=code)
    assert_untouched(old_project, before)


@pytest.mark.slow
def test_a_new_point_joins_the_old_ones_on_the_simulators_module(old_project):
    old = old_project.files(name="command")
    old_project.run("infersweep", "run", "command", "--sweep", "load.concurrency=2,4")
    now = old_project.files(name="command")
    assert old.items() < now.items()
    assert [record["simulated"] for record in old_project.records(name="command")] == [True, True]
    [new] = now.keys() - old.keys()
    [kept] = old
    assert json.loads(old[kept]).keys() - json.loads(now[new]).keys() == set()
    runs = old_project.root / "results/command/runs"
    then, later = (pq.read_schema(runs / name / "samples.parquet").names for name in (kept, new))
    assert set(then) - set(later) == set()


def test_importing_the_same_files_again_adds_nothing(old_project):
    before = stored(old_project)
    old_project.run("infersweep", "import", "old")
    assert_untouched(old_project, before)
