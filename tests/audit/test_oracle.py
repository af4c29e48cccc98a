"""Every figure and answer is right, or withheld. benchmarks/oracle.py runs more, and counts."""

import pytest

from oracle.truth import check_capacities, check_figures, check_verdicts


def many(seeds):
    return pytest.param(seeds, marks=pytest.mark.overnight, id="many")


@pytest.mark.parametrize("seeds", [range(150), many(range(150, 2000))])
def test_no_trusted_figure_is_wrong_and_healthy_runs_keep_theirs(seeds):
    counts, faults = check_figures(seeds)
    assert [fault for fault in faults if fault[1]] == []
    assert counts["healthy scenarios with a figure withheld"] <= counts["healthy scenarios"] / 100
    assert counts["trusted figures"] > counts["withheld figures"] > 0


@pytest.mark.parametrize("seeds", [range(15), many(range(15, 100))])
def test_no_capacity_is_above_the_true_one(seeds):
    counts, faults = check_capacities(seeds)
    assert faults == []
    assert counts["capacities within 15% below the truth"] > counts["searches"] / 2


@pytest.mark.parametrize("seeds", [range(15), many(range(15, 100))])
def test_no_verdict_has_the_wrong_sign(seeds):
    counts, faults = check_verdicts(seeds)
    assert faults == []
    assert counts["verdicts that found the slowdown"] > counts["verdicts"] / 3


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param([100654, 101019, 101757], id="a high count hides in the prefills' gaps"),
        pytest.param([100912, 101509, 202650, 203713], id="a prefill hides in the first chunk"),
        pytest.param([100582, 101777], id="the slowest replies are held"),
        pytest.param([101844], id="few openings are bursts"),
    ],
)
def test_rare_coincidences_pass_no_wrong_figure(seeds):
    assert check_figures(seeds)[1] == []
