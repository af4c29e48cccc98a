import pytest

from infersweep.analysis.study import Study
from support.records import point, repeats, results


def test_points_are_paired_by_repeat_and_not_by_position(tmp_path):
    points = [*repeats("a", [100, 200, 400]), point("b", 2, {}, 220), point("b", 3, {}, 440)]
    comparison = Study(results(tmp_path, points)).comparisons[0]
    assert comparison.overall.value == pytest.approx(1.1)
    assert (comparison.pairs, comparison.unpaired) == (2, {})
