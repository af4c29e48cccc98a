"""Tells a difference from noise. The repeat is the unit: requests of one launch are not."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from infersweep.model.judgement import Verdict

LogRatios = Mapping[int, float]  # one scenario's: repeat -> log(variant / baseline)

MOST_REPEATS_ADVISED = 100
_DIFFERENCE_ALPHA, _SAMENESS_ALPHA = 0.05, 0.10
_WIDEST_LOG = 20.0  # two repeats in a large family give intervals that would overflow


@dataclass(frozen=True)
class Estimate:
    """A value with its interval, which one repeat doesn't give."""

    value: float
    low: float | None
    high: float | None
    repeats: int


@dataclass(frozen=True)
class Ratio(Estimate):
    verdict: Verdict | None


@dataclass(frozen=True)
class Spread:
    """The mean log ratio over scenarios, and its standard error over repeats."""

    mean: float
    error: float
    repeats: int
    degrees: float

    @classmethod
    def of(cls, scenarios: Sequence[LogRatios]) -> "Spread":
        """With every scenario in every repeat, this is the t-statistic of the repeats' means.

        Where pairs are missing, each scenario still weighs the same and is centred on its own
        mean, so that a changing mix of scenarios is taken for neither effect nor noise.
        """
        means = [fmean(ratios.values()) for ratios in scenarios]
        if any(len(ratios) < 2 for ratios in scenarios):
            return cls(fmean(means), math.inf, 1, 0)
        pulls: dict[int, float] = defaultdict(float)
        for mean, ratios in zip(means, scenarios, strict=True):
            scale = math.sqrt(len(ratios) * (len(ratios) - 1)) * len(scenarios)
            for repeat, ratio in ratios.items():
                pulls[repeat] += (ratio - mean) / scale
        typical_count = 1 / fmean([1 / len(ratios) for ratios in scenarios])
        return cls(
            fmean(means), math.hypot(*pulls.values()), len(pulls), round(typical_count - 1, 6)
        )

    def interval(self, alpha: float) -> tuple[float, float]:
        half = min(t_quantile(self.degrees, alpha) * self.error, _WIDEST_LOG)
        return math.exp(self.mean - half), math.exp(self.mean + half)


def judge(spread: Spread, higher_is_better: bool, threshold: float, family: int = 1) -> Ratio:
    """`family` counts the comparisons that share the error rate (Bonferroni)."""
    ratio = math.exp(spread.mean)
    if spread.repeats < 2:
        return Ratio(ratio, None, None, spread.repeats, None)
    low, high = spread.interval(_DIFFERENCE_ALPHA / family)
    near_low, near_high = spread.interval(_SAMENESS_ALPHA / family)
    verdict: Verdict = "inconclusive"
    if low > 1 and ratio > 1 + threshold:
        verdict = "better" if higher_is_better else "worse"
    elif high < 1 and ratio < 1 - threshold:
        verdict = "worse" if higher_is_better else "better"
    elif near_low >= 1 - threshold and near_high <= 1 + threshold:
        verdict = "same"
    return Ratio(ratio, low, high, spread.repeats, verdict)


def contradicts(other: Ratio, ratio: Ratio, threshold: float) -> bool:
    """Whether another measure of the same change tells against a verdict. Mere noise doesn't."""

    def side(value: float) -> int:
        return (value > 1 + threshold) - (value < 1 - threshold)

    if side(other.value) == side(ratio.value) or other.low is None or other.high is None:
        return False
    return other.verdict != "inconclusive" or not other.low <= ratio.value <= other.high


def repeats_needed(spread: Spread, threshold: float) -> int | None:
    """How many repeats in all would decide it, if the estimate and the noise stayed as they are."""
    for repeats in range(spread.repeats + 1, MOST_REPEATS_ADVISED + 1):
        error = spread.error * math.sqrt(spread.repeats / repeats)
        projected = Spread(spread.mean, error, repeats, repeats - 1)
        if judge(projected, True, threshold).verdict != "inconclusive":
            return repeats
    return None


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean over repeats, with its 95% t-interval. No figure here can be below zero."""
    mean, count = fmean(values), len(values)
    if count < 2:
        return Estimate(mean, None, None, count)
    error = math.sqrt(sum((value - mean) ** 2 for value in values) / (count - 1) / count)
    half = t_quantile(count - 1, _DIFFERENCE_ALPHA) * error
    return Estimate(mean, max(mean - half, 0), mean + half, count)


@cache
def t_quantile(degrees: float, alpha: float) -> float:
    """Half the width of a two-sided interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - alpha / 2))
