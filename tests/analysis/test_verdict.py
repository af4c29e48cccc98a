import math
import subprocess
import sys

import pytest
from scipy import stats

from infersweep.analysis.verdict import Spread, judge, mean_of, repeats_needed
from support.needs import ROOT


def spread(*scenarios):
    return Spread.of([{n: math.log(r) for n, r in enumerate(rs) if r} for rs in scenarios])


def test_the_interval_is_the_t_interval_of_the_repeats_means():
    first, second = [1.10, 1.14, 1.08, 1.12], [0.99, 1.03, 1.02, 0.97]
    means = [(math.log(a) + math.log(b)) / 2 for a, b in zip(first, second, strict=True)]
    expected = stats.ttest_1samp(means, 0).confidence_interval(0.95)
    ratio = judge(spread(first, second), True, 0.02)
    assert (ratio.low, ratio.high) == pytest.approx([math.exp(end) for end in expected])
    assert ratio.repeats == 4


@pytest.mark.parametrize(
    ("ratios", "higher_is_better", "verdict"),
    [
        ([1.10, 1.11, 1.09], True, "better"),
        ([1.10, 1.11, 1.09], False, "worse"),
        ([0.90, 0.91, 0.89], True, "worse"),
        ([0.90, 0.91, 0.89], False, "better"),
        ([1.010, 1.011, 1.009], True, "same"),  # real, but too small to matter
        ([1, 1, 1], True, "same"),
        ([0.9, 1.0, 1.1], True, "inconclusive"),  # no evidence of a difference is not sameness
        ([1.0, 1.1, 1.3], True, "inconclusive"),
        ([2.0], True, None),
    ],
)
def test_verdicts(ratios, higher_is_better, verdict):
    assert judge(spread(ratios), higher_is_better, 0.02).verdict == verdict


def test_a_family_widens_the_interval_by_its_size():
    ratios = [1.05, 1.07, 1.06]
    expected = stats.ttest_1samp([math.log(r) for r in ratios], 0).confidence_interval(0.999)
    judged = judge(spread(ratios), True, 0.02, family=50)
    assert judged.low == pytest.approx(math.exp(expected.low))
    assert (judge(spread(ratios), True, 0.02).verdict, judged.verdict) == ("better", "inconclusive")


def test_two_wild_repeats_in_a_huge_family_give_a_finite_interval():
    assert math.isfinite(judge(spread([0.5, 2]), True, 0.02, family=50_000).high)


def test_a_missing_pair_is_taken_for_neither_effect_nor_noise():
    ratio = judge(spread([2, 2, None], [0.5, 0.5, 0.5]), True, 0.02)
    assert (ratio.value, ratio.low, ratio.verdict) == (pytest.approx(1), pytest.approx(1), "same")


def test_the_repeats_needed_follow_from_the_noise():
    # Mean 0.05 and deviation 0.05: t is 2.45 of 2.57 with 6 repeats, and 2.65 of 2.45 with 7.
    assert repeats_needed(Spread.of([{1: 0.0, 2: 0.05, 3: 0.10}]), 0.02) == 7
    assert repeats_needed(spread([1.0195, 0.97, 1.07]), 0.02) is None


def test_a_mean_has_an_interval_from_two_repeats_on():
    assert mean_of([10]).low is None
    assert mean_of([9, 10, 11]).high == pytest.approx(10 + 4.3027 / math.sqrt(3), rel=1e-4)


@pytest.mark.slow
@pytest.mark.overnight
def test_the_calibration_keeps_its_promises():
    command = [sys.executable, ROOT / "benchmarks/calibration.py", "--trials", "200"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
