"""Finds the steps in a table of runs by scenarios, one run at a time.

A step is confirmed by one run, from that run and earlier ones alone, so it alarms once. Until the
evidence for it is strong, later runs can withdraw it: a few poor nights then cost no baseline.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from infersweep.analysis.robust import LEAST_NOISE, log_odds, median
from infersweep.analysis.step_evidence import (
    BASELINE,
    CONFIRMING_RUNS,
    LEAST_BASELINE,
    RULES,
    LatestRuns,
    Rise,
    StepRule,
    age_of,
)
from infersweep.model.arrays import Floats

_MOST_RUNS_BACK = 150
_FITS_AS_WELL = 0.6  # less than the cost of one run that is clearly on the other level
_SETTLED = 15  # the log odds from which a return to the old level is a step of its own
_RUNS_TO_WITHDRAW = CONFIRMING_RUNS - 1  # so that the return isn't confirmed first


@dataclass(eq=False)
class Step:
    first: int  # the first run at the new level
    confirmed: int  # the run that showed it
    sign: int  # 1 is up
    shifts: dict[int, float] = field(default_factory=dict)  # by scenario, as a log ratio
    baselines: dict[int, float] = field(default_factory=dict)  # the levels that they left

    def rise_in(self, logs: Floats) -> Floats:
        """For each run, how far the step's scenarios lie its way from their old levels."""
        shifts = logs[:, list(self.baselines)] - list(self.baselines.values())
        return np.asarray(self.sign * median(shifts.T))


@dataclass
class _Probation:
    """A step for which the evidence is not yet strong."""

    step: Step
    noise: float
    odds: float
    runs_against: int = 0

    def weigh(self, logs: Floats) -> None:
        if not np.isnan(rise := self.step.rise_in(logs[None])[0]):
            size = abs(median(np.array(list(self.step.shifts.values()))))
            odds = log_odds(rise, size, self.noise)
            self.odds += odds
            self.runs_against = self.runs_against + 1 if odds < 0 else 0


class Detector:
    """`threshold` is the smallest difference that matters, as a share."""

    def __init__(self, scenarios: int, threshold: float) -> None:
        self.steps: list[Step] = []
        self._withdrawn: list[Step] = []
        self._probations: list[_Probation] = []
        self._threshold = float(np.log1p(threshold))
        self._runs = 0
        self._logs = np.empty((0, scenarios))  # of the latest runs

    def add(self, logs: Floats) -> None:
        """The next run's log figures, with NaN for a scenario that it lacks."""
        self._runs += 1
        self._logs = np.vstack([self._logs[-_MOST_RUNS_BACK:], logs])
        if self._runs < LEAST_BASELINE + CONFIRMING_RUNS:
            return
        self._review(logs)
        for rule in RULES:
            window = self._window(rule)
            for sign in (-1, 1):
                if (rise := window.level_rise(sign)) and self._note(window, sign, rise):
                    window = self._window(rule)
                while (rise := window.scenario_rise(sign)) and self._note(window, sign, rise):
                    window = self._window(rule)

    @property
    def _numbers(self) -> NDArray[np.int64]:
        return np.arange(self._runs - len(self._logs), self._runs)

    def _review(self, logs: Floats) -> None:
        self._probations = [each for each in self._probations if each.odds < _SETTLED]
        for each in list(self._probations):
            each.weigh(logs)
            if each.runs_against == _RUNS_TO_WITHDRAW:
                self._probations.remove(each)
                self.steps.remove(each.step)
                self._withdrawn.append(each.step)
        for step in self.steps:
            if step.confirmed == self._runs - 2 and step.first >= self._numbers[0]:
                self._redate(step)

    def _redate(self, step: Step) -> None:
        """One more run may show that a step's first run was only a poor one at the old level."""
        series = step.rise_in(self._logs[step.first - self._numbers[0] :])
        later = series[1:][~np.isnan(series[1:])]
        if len(later) >= CONFIRMING_RUNS and series[0] < 0.7 * median(later):
            step.first += 1 + int(np.argmax(~np.isnan(series[1:])))

    def _stretches(self) -> tuple[NDArray[np.int64], Floats]:
        """The run of each scenario's last step, and the shifts of the runs before it."""
        since, past = np.zeros(self._logs.shape[1], int), np.full_like(self._logs, np.nan)
        numbers = self._numbers[:, None]
        for step in sorted(self.steps, key=lambda step: step.first):
            moved = list(step.baselines)
            shifts = self._logs[:, moved] - list(step.baselines.values())
            is_before = (numbers >= since[moved]) & (numbers < step.first)
            past[:, moved] = np.where(is_before, shifts, past[:, moved])
            since[moved] = step.first
        return since, past

    def _window(self, rule: StepRule) -> LatestRuns:
        since, past = self._stretches()
        return LatestRuns(self._logs, past, self._numbers[:, None] >= since, rule, self._threshold)

    def _note(self, window: LatestRuns, sign: int, rise: Rise) -> bool:
        """Dates a rise, and starts the baselines of its scenarios afresh."""
        numbers, costs = self._numbers, _costs_of_starting(rise.series)
        since, _ = self._stretches()
        # A scenario that was missing, or is noisier, may show a known step some runs later, and a
        # withdrawn step may prove real after all. Neither is a reason to alarm again.
        known = [
            step
            for step in reversed([*self._withdrawn, *self.steps])
            if step.sign == sign and step.first >= numbers[0]
            if costs[step.first - numbers[0]] < _FITS_AS_WELL
        ]
        for step in (*known, Step(int(numbers[costs.argmin()]), self._runs - 1, sign)):
            is_after = numbers[:, None] >= step.first
            before = np.where(~is_after & (numbers[:, None] >= since), self._logs, np.nan)
            centre = median(np.where(age_of(before) <= BASELINE, before, np.nan))
            shifts = median(np.where(is_after, window.shifts, np.nan))
            counts = (is_after & ~np.isnan(window.shifts)).sum(0)
            if (moved := rise.choose(sign * shifts, counts) & ~np.isnan(centre + shifts)).any():
                if step not in self.steps:
                    self._enter(step, rise)
                step.shifts |= {int(at): float(shifts[at]) for at in np.flatnonzero(moved)}
                step.baselines |= {int(at): float(centre[at]) for at in np.flatnonzero(moved)}
                return True
        return False

    def _enter(self, step: Step, rise: Rise) -> None:
        step.shifts, step.baselines = {}, {}
        self._withdrawn = [other for other in self._withdrawn if other is not step]
        self.steps.append(step)
        self._probations.append(_Probation(step, rise.noise, rise.odds))


def find_steps(logs: Floats, threshold: float) -> list[Step]:
    """`logs` has a row for each run, in order. Later runs make the size of a step more exact."""
    detector = Detector(logs.shape[1], threshold)
    for row in logs:
        detector.add(row)
    steps = sorted(detector.steps, key=lambda step: step.first)
    for step in steps:
        for at, shift in step.shifts.items():
            edges = [other.first for other in steps if at in other.shifts]
            start = max((edge for edge in edges if edge < step.first), default=0)
            end = min((edge for edge in edges if edge > step.first), default=len(logs))
            before, after = logs[start : step.first, at], logs[step.first : end, at]
            before, after = before[~np.isnan(before)][-10:], after[~np.isnan(after)][:10]
            exact = float(median(after) - median(before)) if before.size and after.size else 0
            step.shifts[at] = exact if exact * step.sign > 0 else shift
    return steps


def _costs_of_starting(series: Floats) -> Floats:
    """For each run, how much worse than the best a rise that starts there fits, in whole runs.

    A bad night just before a step fits neither level, and stays out of it.
    """
    values = series[~np.isnan(series)]
    rise = max(float(median(values[-CONFIRMING_RUNS:])), LEAST_NOISE)
    misfit = np.minimum(np.abs(series / rise - 1), 1) - np.minimum(np.abs(series / rise), 1) + 0.25
    costs = np.cumsum(np.nan_to_num(misfit)[::-1])[::-1]
    costs[np.flatnonzero(~np.isnan(series))[-2] + 1 :] = np.inf  # one run is no step
    # Among runs that lack the figure, the first that has it is the first at the new level.
    return np.asarray(costs - costs.min() + 1e-9 * np.isnan(series))
