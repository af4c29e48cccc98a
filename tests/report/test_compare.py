import json

import pytest
import typer
from typer.testing import CliRunner

from infersweep.cli.compare import compare
from infersweep.errors import UsageError
from infersweep.model.records import Imported
from support.records import absent, repeats, results, store, sweep

app = typer.Typer()
app.command()(compare)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folders(tmp_path):
    def make(old, new, **options):
        sides = {"old": old, "new": new}
        return [store(results(tmp_path / side, sides[side], **options)) for side in sides]

    return make


def test_a_regression_exits_with_3_and_lists_what_differs(folders):
    upgraded = {"provenance": {"engine_version": "2.0"}, "server": {"model": "/elsewhere"}}
    old, new = folders(sweep({"default": 1}), sweep({"default": 0.9}, **upgraded))
    outcome = run(old.parent, new.parent)
    assert outcome.exit_code == 3
    assert "new is worse than old: output throughput -10.0%" in outcome.output
    assert "| new | provenance.engine_version | 1.0 | 2.0 |" in outcome.output
    assert "| new | server.model | not set | /elsewhere |" in outcome.output
    assert run(new, old).exit_code == 0


def test_a_folder_that_was_not_measured_again_is_called_that(folders):
    points = repeats("a", [1000, 1010])
    assert "the very same measurement of 2 points" in run(*folders(points, points)).output


def test_one_repeat_passes_with_a_warning(folders):
    outcome = run(*folders(repeats("a", [1000]), repeats("a", [500])))
    assert outcome.exit_code == 0
    assert "With one repeat the gate can't fail" in outcome.output


def test_options_override_the_experiment(folders):
    old, new = folders(repeats("a", [1000] * 3), repeats("a", [950] * 3))
    assert run(old, new).exit_code == 3
    assert run(old, new, "--threshold", 0.1).exit_code == 0
    assert run(old, new, "--metric", "ttft_ms.p50").exit_code == 0
    assert run(new, old, "--fail-on", "worse,better").exit_code == 3


def test_variants_are_matched_by_name(folders):
    old, new = folders(sweep({"a": 1, "b": 2, "gone": 1}), sweep({"b": 1.5, "a": 1}, noise=0))
    data = json.loads(run(old, new, "--json").output)
    assert data["verdicts"] == {"test/b": "worse", "test/a": "same"}
    assert data["notes"] == ["test: Only old has the variant gone."]


def test_scenarios_that_only_one_side_has_are_named(folders):
    old, new = folders(sweep({"a": 1}, loads=(1, 4)), sweep({"a": 1}, loads=(4, 16), count=2))
    output = run(old, new).output
    assert "(concurrency=1, input_tokens=128, output_tokens=100) in old" in output
    assert "(concurrency=16, input_tokens=128, output_tokens=100) in new" in output
    assert "1 point unused" in output


def test_a_new_axis_is_matched_through_the_old_settings(folders):
    new = [
        each
        for seqs, speed in ((32, 500), (64, 1000))
        for each in repeats("a", [speed] * 2, {"server.seqs": seqs}, server={"seqs": seqs})
    ]
    old, new = folders(repeats("a", [1000] * 2, server={"seqs": 64}), new)
    assert json.loads(run(old, new, "--json").output)["verdicts"] == {"test/a": "same"}


def test_a_scenario_that_now_fails_is_a_regression(folders):
    broken = [absent("a", repeat, {"load.concurrency": 4}) for repeat in (1, 2, 3)]
    outcome = run(*folders(sweep({"a": 1}, loads=(1, 4)), sweep({"a": 1}, loads=(1,)) + broken))
    assert outcome.exit_code == 3
    assert "a point of new failed" in outcome.output


def test_unlike_loads_are_never_matched(folders):
    old, new = folders(repeats("a", [1, 1]), repeats("a", [1, 1], load={"input_tokens": 999}))
    with pytest.raises(UsageError, match=r"(?s)nothing to compare.*input_tokens=999"):
        run(old, new)


def test_imported_results_without_lengths_match_by_load_and_are_labelled(folders):
    source = Imported(tool="aiperf", file="f.json", sha256="0")
    untold = {"input_tokens": None, "output_tokens": None}
    outcome = run(
        *folders(sweep({"theirs": 1}, imported=source, load=untold), sweep({"ours": 0.8}))
    )
    assert outcome.exit_code == 3
    assert "Imported: some of these figures" in outcome.output
    assert "workloads differ" not in outcome.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "holds no results"),
        (["--metric", "ttft"], "--metric"),
        (["--threshold", "5"], "0.02 for 2%"),
        (["--fail-on", "bad"], "--fail-on"),
    ],
)
def test_bad_usage_is_named(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, tmp_path / "absent", *options)
