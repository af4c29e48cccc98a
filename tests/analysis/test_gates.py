import pytest

from infersweep.analysis.gates import check_judging, failed_gates
from infersweep.config.experiment import ExperimentSettings
from infersweep.errors import SettingError
from support.records import absent, accuracy, point, repeats, results, searched

STEADY = [1000, 1001, 999]


def test_a_regression_fails_the_gate_and_only_a_gate(tmp_path):
    points = repeats("a", STEADY) + repeats("b", [900, 901, 899])
    assert failed_gates(results(tmp_path, points)) == []
    assert failed_gates(results(tmp_path, points, gate={})) == [
        "b is worse against a: output_tokens_per_s -10.0%"
    ]


def test_equal_variants_pass(tmp_path):
    assert (
        failed_gates(results(tmp_path, repeats("a", STEADY) + repeats("b", STEADY), gate={})) == []
    )


def test_a_rise_in_latency_is_a_regression(tmp_path):
    points = repeats("a", STEADY, ttft=50) + repeats("b", STEADY, ttft=60)
    made = results(tmp_path, points, gate={}, compare={"metric": "ttft_ms.p50"})
    assert failed_gates(made) == ["b is worse against a: ttft_ms.p50 +20.0%"]


def test_one_repeat_counts_as_inconclusive(tmp_path):
    points = [point("a"), point("b", throughput=500)]
    assert failed_gates(results(tmp_path, points, gate={})) == []
    strict = results(tmp_path, points, gate={"fail_on": ["inconclusive"]})
    assert "no verdict from one repeat" in failed_gates(strict)[0]


@pytest.mark.parametrize("last", [point("b", 3, findings=["errors"]), absent("b", 3)])
def test_a_point_that_the_gate_needs_must_be_valid(tmp_path, last):
    points = [*repeats("a", STEADY), *repeats("b", STEADY[:2]), last]
    (reason,) = failed_gates(results(tmp_path, points, gate={}))
    assert "lacks 1 pair" in reason


def test_a_gate_on_a_metric_that_nobody_has_fails(tmp_path):
    points = repeats("a", STEADY, ttft=None) + repeats("b", STEADY, ttft=None)
    made = results(tmp_path, points, gate={}, compare={"metric": "ttft_ms.p99"})
    assert failed_gates(made) == ["b and a share no scenario with a value of ttft_ms.p99"]


def test_a_search_that_finds_no_load_fails_the_gate(tmp_path):
    (reason,) = failed_gates(searched(tmp_path, {"a": [8, 8], "b": [None, None]}, gate={}))
    assert "a search of b found no load within the SLO" in reason


def test_with_one_variant_the_gate_asks_for_valid_points(tmp_path):
    assert failed_gates(results(tmp_path, [point()], gate={})) == []
    assert failed_gates(results(tmp_path, [point(findings=["errors"])], gate={})) != []


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"min": 0.75, "max_drop": 0.05}, []),
        ({"min": 0.76}, ["b scores 0.75 on gsm8k, below the floor of 0.76"]),
        ({"max_drop": 0.04}, ["b scores 0.75 on gsm8k, 0.05 below a (limit 0.04)"]),
    ],
)
def test_accuracy_has_a_floor_and_a_largest_drop(tmp_path, limits, expected):
    scores = [accuracy("a", gsm8k=0.8), accuracy("b", gsm8k=0.75)]
    made = results(tmp_path, [], accuracy=scores, gate={"fail_on": [], "accuracy": limits})
    assert failed_gates(made) == expected


def test_an_accuracy_gate_without_scores_fails(tmp_path):
    made = results(tmp_path, [point()], gate={"accuracy": {"min": 0.5}})
    assert "no scores" in failed_gates(made)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": {"metric": "output_token_per_s"}}, "did you mean output_tokens_per_s"),
        ({"compare": {"metric": "ttft_ms"}}, "add a statistic"),
        ({"compare": {"metric": "capacity"}}, "search"),
        ({"gate": {"accuracy": {}}}, "give `min`"),
        ({"gate": {"accuracy": {"max_drop": 0.1}}}, "second variant"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        check_judging(ExperimentSettings(**options))
