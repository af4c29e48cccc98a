"""The detailed verdicts of one comparison share one error rate."""

import math

import pytest
from scipy import stats

from infersweep.analysis.study import Study
from infersweep.analysis.verdict import Spread, judge
from support.records import repeats, results


@pytest.mark.parametrize(
    ("ratios", "alone"), [([1.08, 1.10, 1.12], "better"), ([0.995, 1.0, 1.005], "same")]
)
def test_what_decides_one_comparison_does_not_decide_one_of_twenty(ratios, alone):
    spread = Spread.of([dict(enumerate(map(math.log, ratios)))])
    assert judge(spread, True, 0.02).verdict == alone
    assert judge(spread, True, 0.02, family=20).verdict == "inconclusive"


def test_the_family_is_every_headline_metric_in_every_scenario(tmp_path):
    faster, points = [1080, 1100, 1120], []
    for scenario in ({"x": 1}, {"x": 2}):
        points += repeats("a", [1000] * 3, scenario) + repeats("b", faster, scenario)
    rows = list(Study(results(tmp_path, points)).comparisons[0].scenarios.values())
    assert [len(row) for row in rows] == [5, 5]
    test = stats.ttest_1samp([math.log(value / 1000) for value in faster], 0)
    expected = [math.exp(end) for end in test.confidence_interval(1 - 0.05 / 10)]
    ratio = rows[0]["output_tokens_per_s"]
    assert (ratio.low, ratio.high) == pytest.approx(expected)
