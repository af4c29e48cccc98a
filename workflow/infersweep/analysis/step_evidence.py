"""Weighs the evidence that the latest runs have left their baselines.

Bad nights are far more common than a normal distribution allows, and hit all scenarios together,
though unevenly. So what the scenarios share (a run's level) is tested apart from each scenario,
and a run whose scenarios disagree more than usual counts for less.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from infersweep.analysis.robust import log_odds, median, noise_of, robust_mean, weighted_median
from infersweep.model.arrays import Flags, Floats

LEAST_BASELINE = 3
CONFIRMING_RUNS = 3
BASELINE, _FULL_BASELINE = 30, 20  # values: the most that count, and those the limits are set for
_LEAST_FOR_A_LEVEL = 4  # with fewer scenarios, one of them may be the whole level

# Picks a step's scenarios, from how far each has moved its way and in how many runs.
Choice = Callable[[Floats, NDArray[np.int64]], Flags]


@dataclass(frozen=True)
class StepRule:
    """The log odds that the runs of a window must add up to."""

    window: int
    for_the_level: float
    for_a_scenario: float
    least_in_a_scenario: float  # a lone scenario often strays half this far for a few nights


# These limits were set on half of the replay's deployments: see benchmarks/history.py.
RULES = (StepRule(CONFIRMING_RUNS, 2.4, 6.2, 0.09), StepRule(6, 8, 14, 0.03))
_MOST_AGAINST = 2  # the log odds by which one run of a window may speak against a step
_ALIKE = 0.55  # the least that one run of a window may have moved, as a share of another
_WITH_A_GAP = 1.5  # on the limit of a scenario that is missing from one run of the window
_SCENARIO_DRIFT = 0.01  # adds to the noise of even the quietest scenario
_SLACK = 0.0075  # a step of just the threshold's size is as likely to measure less as more


@dataclass(frozen=True)
class Rise:
    """A series of shifts, turned so that the step goes up, whose window has left its baseline."""

    series: Floats
    noise: float
    odds: float
    choose: Choice


class LatestRuns:
    """The latest runs, set against each scenario's baseline.

    `past` holds the shifts of the runs before a scenario's last step, from the level of their time.
    """

    def __init__(
        self, logs: Floats, past: Floats, is_current: Flags, rule: StepRule, threshold: float
    ) -> None:
        self.rule, self.threshold = rule, threshold
        age = age_of(logs)
        self.in_window = (age > 0) & (age <= rule.window)
        self.in_baseline = (age > rule.window) & (age <= rule.window + BASELINE)
        count = (self.in_baseline & is_current).sum(0)
        centre = median(np.where(self.in_baseline & is_current, logs, np.nan))
        self.shifts = np.where(is_current, logs - centre, past)
        self.shifts[:, count < LEAST_BASELINE] = np.nan
        self.noise = noise_of(np.where(self.in_baseline, self.shifts, np.nan))
        self.caution = _caution((count + self.in_baseline.sum(0)) / 2)

        self.in_use = ~np.isnan(self.shifts[-rule.window :]).all(0)
        pooled = np.where(self.in_use, self.shifts, np.nan)
        counts = (~np.isnan(pooled)).sum(1)
        # Among few scenarios, a weighted median would follow whichever was quiet by chance.
        is_few = self.in_use.sum() < _LEAST_FOR_A_LEVEL
        level = median(pooled.T) if is_few else self._pool(pooled)
        self.level = np.where(2 * counts >= self.in_use.sum(), level, np.nan)
        self.shared = np.where(counts >= _LEAST_FOR_A_LEVEL, level, np.nan)[:, None]

    def _pool(self, shifts: Floats) -> Floats:
        """Each run's level, in which the scenarios that follow it most closely count most."""
        rough = weighted_median(shifts, 1 / self.noise)
        rest = shifts - rough[:, None]
        noise = noise_of(np.where(self.in_baseline, rest, np.nan))
        return rough + robust_mean(rest, np.hypot(noise, median(noise) / 2))

    @cached_property
    def _discord(self) -> Floats:
        """For each run, how many times more than usual its scenarios disagree. At least 1."""
        spread = median((np.abs(self.shifts - self.shared) / self.noise).T)
        usual = median(spread[-self.rule.window - BASELINE : -self.rule.window])
        return np.asarray(np.fmax(spread / np.fmax(usual, 0.3), 1))

    def level_rise(self, sign: int) -> Rise | None:
        window, has_level = self.rule.window, ~np.isnan(self.level)
        levels = sign * self.level[has_level][-window - BASELINE :]
        if len(levels) < LEAST_BASELINE + window or not has_level[-1]:
            return None
        levels -= median(levels[:-window])
        if (typical := median(levels[-window:])) <= 0:
            return None
        discord = self._discord[has_level][-len(levels) :]
        noise = noise_of((levels / discord)[:-window]) * median(self.caution[self.in_use])
        if not self._may_matter(typical, noise):
            return None
        latest, errors = levels[-window:], noise * discord[-window:]
        odds = _best_odds(latest, self.threshold, errors)
        if odds <= self.rule.for_the_level or not _are_alike(latest, errors):
            return None
        return Rise(sign * self.level, noise, float(odds), self._moved_with_level)

    def scenario_rise(self, sign: int) -> Rise | None:
        """Of the scenario that has most clearly left its baseline by itself."""
        rule, shifts = self.rule, sign * self.shifts
        least = max(rule.least_in_a_scenario, self.threshold)
        if not (shifts[-rule.window :] > least / 2).any():  # as on most nights
            return None
        # Half of the level is taken out, since a bad night hits some scenarios and spares others.
        own, discord = shifts - sign * np.nan_to_num(self.shared) / 2, self._discord[:, None] ** 0.5
        noise = noise_of(np.where(self.in_baseline, own / discord, np.nan)) * self.caution
        noise = np.hypot(noise * discord, _SCENARIO_DRIFT * np.sqrt(self.caution))

        def odds_in(rows: Flags) -> Floats:
            used = rows.any(1)
            latest = np.where(rows, shifts, np.nan)[used]
            odds = _best_odds(np.minimum(own[used], latest), least, noise[used])
            counts = self._may_matter(median(latest), self.noise) & _are_alike(latest, noise[used])
            return np.where(counts, odds, 0)

        has_value = ~np.isnan(shifts)
        odds = odds_in(self.in_window) * has_value[-1]
        rows = has_value & (np.arange(len(shifts)) >= len(shifts) - rule.window)[:, None]
        if rule.window == CONFIRMING_RUNS and (has_gap := rows.sum(0) == rule.window - 1).any():
            # Two bad nights would pass for a step here, were the others not required to stay.
            is_alone = (own > 0.85 * shifts).all(0, where=rows)
            odds = np.maximum(odds, odds_in(rows) * has_gap * is_alone / _WITH_A_GAP)
        if odds[one := int(odds.argmax())] <= rule.for_a_scenario:
            return None
        return Rise(shifts[:, one], noise[:, one].min(), odds[one], self._moved_with(one))

    def _may_matter(self, typical: Floats, noise: Floats) -> Flags:
        """False for a shift that is clearly smaller than the threshold."""
        slack = np.maximum(min(_SLACK, 0.375 * self.threshold), 2 * noise)
        return np.asarray(typical > self.threshold - slack)

    def _moved_with_level(self, shifts: Floats, counts: NDArray[np.int64]) -> Flags:
        """All scenarios but those that clearly stayed where they were."""
        step = abs(median(self.level[~np.isnan(self.level)][-self.rule.window :]))
        error = self.noise / np.sqrt(np.maximum(counts, 1))
        return np.asarray((shifts > min(step, self.threshold) / 2) | (step - shifts < 2.5 * error))

    def _moved_with(self, one: int) -> Choice:
        def choose(shifts: Floats, counts: NDArray[np.int64]) -> Flags:
            moved = (counts > 1) & (shifts > np.maximum(self.threshold, 3 * self.noise))
            moved[one] = True
            return np.asarray(moved)

        return choose


def _best_odds(shifts: Floats, least: float, noise: Floats) -> Floats:
    """For each column, the log odds of the step that fits best among those that every run allows.

    The sizes that are tried are the runs' own shifts, and no less than `least`.
    """
    sizes = np.fmax(shifts, least)[:, None]
    odds = np.nan_to_num(log_odds(shifts, sizes, noise))
    return np.asarray(np.where(odds.min(1) > -_MOST_AGAINST, odds.sum(1), 0).max(0, initial=0))


def _are_alike(shifts: Floats, noise: Floats) -> Flags:
    """For each column: a step moves its runs about as far, where a bad night stands out."""
    typical = median(shifts)
    is_low, is_high = shifts + noise < _ALIKE * typical, shifts - 3 * noise > typical / _ALIKE
    too_high = is_high.sum(0) > np.maximum((~np.isnan(shifts)).sum(0) - CONFIRMING_RUNS, 0)
    return np.asarray(~is_low.any(0) & ~too_high)


def age_of(values: Floats) -> NDArray[np.int64]:
    """1 for each column's latest value, 2 for the one before it, and 0 where there is none."""
    present = ~np.isnan(values)
    return np.asarray(np.cumsum(present[::-1], 0)[::-1] * present)


def _caution(count: Floats) -> Floats:
    """Widens the noise while a baseline is short, and so tells little of it."""
    return 1 + 0.6 * np.maximum(_FULL_BASELINE - 1 - count, 0) / np.maximum(count, 1)
