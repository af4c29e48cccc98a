"""Finds the first bad value among ordered ones, from launches that are noisy or fail.

Every decision is made anew from all launches so far. So a step that noise sent the wrong way is
taken back once its value is measured again, and a search that was cut short retraces its way.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from infersweep.analysis.verdict import t_quantile

Launch = Mapping[Hashable, float]  # by scenario, the log figure with its sign: higher is better
Outcome = Literal["found", "same", "better", "unclear"]

LEAST_REPEATS = 3  # of the two ends, and of the two values that the answer rests on
_MOST_FAILED_ENDS, _MOST_FAILURES, _MOST_UNCLEAR = 3, 3, 2
_LEAST_NOISE = 0.001
_LOG_ODDS = 6.0  # for one side against the other, at which a step is clear
_OUTLIER_SIGMAS, _LEAST_OUTLIER = 6, 0.04
_ALPHA, _SAMENESS_ALPHA = 0.001, 0.05  # of one side; the first is small since we look many times


@dataclass(frozen=True)
class Conclusion:
    """Values are named by their places."""

    outcome: Outcome
    good: int | None  # the last that is known to be good
    bad: int | None  # the first that is known to be bad; for `same` and `better`, the last end
    scenarios: tuple[Hashable, ...] = ()  # those that the ends differ in
    shift: float | None = None  # from `good` to `bad`, as in a Launch
    whole_shift: float | None = None  # from end to end


class _NeedsLaunch(Exception):
    def __init__(self, place: int) -> None:
        self.place = place


class Bisection:
    """`launch` takes a place and a repeat. What it returns is empty if that launch failed."""

    def __init__(
        self, count: int, launch: Callable[[int, int], Launch], threshold: float, most_repeats: int
    ) -> None:
        self.launches: list[list[Launch]] = [[] for _ in range(count)]
        self._launch, self._most = launch, most_repeats
        self._threshold = math.log1p(threshold)

    def run(self) -> Conclusion:
        while True:
            try:
                return self._decide()
            except _NeedsLaunch as need:
                made = self.launches[need.place]
                made.append(self._launch(need.place, len(made) + 1))

    def _decide(self) -> Conclusion:
        places = range(len(self.launches))
        first = self._end(places)
        last = None if first is None else self._end(places[:first:-1])
        if first is None or last is None:
            return Conclusion("unclear", first, None)
        self._repeat([first, last], LEAST_REPEATS)
        shared = [key for key in self._scenarios(first) if key in self._scenarios(last)]
        if not shared:
            return Conclusion("unclear", first, None)
        every = _LaunchScores(self.launches, shared, first)
        each = [_LaunchScores(self.launches, [key], first) for key in shared]
        self._repeat(every.in_doubt, self._most)
        alpha = _ALPHA / len(each)
        worse = [one.scenarios[0] for one in each if self._is_worse(one, first, last, alpha)]
        rest = [key for key in shared if key not in worse]
        # Scenarios that did not move would only water a step down.
        if worse and not (
            rest and self._is_worse(_LaunchScores(self.launches, rest, first), first, last)
        ):
            return self._narrow(_LaunchScores(self.launches, worse, first), first, last)
        if self._is_worse(every, first, last):
            return self._narrow(every, first, last)
        shift, outcome = every.shift(first, last), self._without_a_drop(every, each, first, last)
        if outcome is None:
            self._repeat([first, last], self._most)
        if outcome is None or last - first < len(places) - 1:  # an end that failed may be bad
            return Conclusion("unclear", first, None, tuple(shared), None, shift)
        return Conclusion(outcome, first, last, tuple(shared), shift, shift)

    def _without_a_drop(
        self, every: "_LaunchScores", each: list["_LaunchScores"], first: int, last: int
    ) -> Outcome | None:
        """None while the last end may still turn out to be worse."""
        lows = [one.bounds(first, last, _SAMENESS_ALPHA)[0] for one in (every, *each)]
        is_final = all(map(self._is_spent, (first, last)))
        if min(lows[:1] if is_final else lows) <= -self._threshold:
            return None
        return "better" if self._is_worse(every, last, first) else "same"

    def _narrow(self, figures: "_LaunchScores", first: int, last: int) -> Conclusion:
        good, bad, worst = first, last, last
        unclear: list[int] = []
        self._repeat(figures.in_doubt, self._most)
        while len(unclear) < _MOST_UNCLEAR:
            between = [at for at in range(good + 1, bad) if at not in unclear]
            nearest = sorted(between, key=lambda at: abs(2 * at - good - bad))
            if (middle := next((at for at in nearest if self._works(at, figures)), None)) is None:
                break
            odds = figures.log_odds_of_bad(middle, first, worst)
            if abs(odds) < _LOG_ODDS:
                # Between two levels lies a step of its own, and that one came first.
                if figures.count(middle) > LEAST_REPEATS and self._is_worse(figures, first, middle):
                    bad = worst = middle
                    continue
                self._repeat([middle, first, worst], self._most)
                unclear.append(middle)
            elif odds > 0:
                is_milder = figures.count(middle) >= LEAST_REPEATS and self._is_worse(
                    figures, middle, worst
                )
                bad, worst = middle, middle if is_milder else worst
            else:
                good = middle
        self._repeat([bad, good], LEAST_REPEATS)
        if is_found := bad - good == 1:
            if good != first and self._is_worse(figures, first, good):
                return self._narrow(figures, first, good)
            if not (is_found := figures.bounds(good, bad, _SAMENESS_ALPHA)[1] < 0):
                self._repeat([bad, good], self._most)
        shifts = figures.shift(good, bad), figures.shift(first, last)
        return Conclusion("found" if is_found else "unclear", good, bad, figures.scenarios, *shifts)

    def _is_worse(
        self, figures: "_LaunchScores", old: int, new: int, alpha: float = _ALPHA
    ) -> bool:
        # A step of just the threshold's size is as likely to measure a little less as more.
        matters = figures.shift(old, new) < -0.75 * self._threshold
        return matters and figures.bounds(old, new, alpha)[1] < 0

    def _end(self, places: Sequence[int]) -> int | None:
        return next((at for at in places[:_MOST_FAILED_ENDS] if self._works(at)), None)

    def _works(self, place: int, figures: "_LaunchScores | None" = None) -> bool:
        if not self.launches[place]:
            raise _NeedsLaunch(place)
        return bool(figures.count(place) if figures else self.launches[place][0])

    def _scenarios(self, place: int) -> dict[Hashable, None]:
        return dict.fromkeys(key for launch in self.launches[place] for key in launch)

    def _is_spent(self, place: int) -> bool:
        made = self.launches[place]
        return len(made) >= self._most or sum(not launch for launch in made) >= _MOST_FAILURES

    def _repeat(self, places: list[int], until: int) -> None:
        """Asks for one more launch of whichever has the fewest, so that they take turns."""
        counts = {at: sum(map(bool, self.launches[at])) for at in places if not self._is_spent(at)}
        if counts and min(counts.values()) < until:
            raise _NeedsLaunch(min(counts, key=counts.__getitem__))


class _LaunchScores:
    """One number for each launch: its mean distance from the good end, over some scenarios."""

    def __init__(self, launches: list[list[Launch]], scenarios: list[Hashable], good: int) -> None:
        self.scenarios = tuple(scenarios)
        zero = {key: median(one[key] for one in launches[good] if key in one) for key in scenarios}
        every = {
            place: [
                fmean(shifts)
                for launch in made
                if 2 * len(shifts := [launch[key] - zero[key] for key in zero if key in launch])
                >= len(zero)
            ]
            for place, made in enumerate(launches)
            if made
        }
        self._values = dict(_without_outliers(every))
        # A value whose launches disagree needs three that agree.
        self.in_doubt = [
            place
            for place, kept in self._values.items()
            if len(kept) < min(len(every[place]), LEAST_REPEATS)
        ]
        groups = [values for values in self._values.values() if values]
        self._degrees = sum(len(values) - 1 for values in groups)
        squares = sum((value - fmean(values)) ** 2 for values in groups for value in values)
        self._noise = max(math.sqrt(squares / max(self._degrees, 1)), _LEAST_NOISE)

    def count(self, place: int) -> int:
        return len(self._values.get(place, ()))

    def shift(self, old: int, new: int) -> float:
        if not (self.count(old) and self.count(new)):
            return 0
        return fmean(self._values[new]) - fmean(self._values[old])

    def bounds(self, old: int, new: int, alpha: float) -> tuple[float, float]:
        if not (self._degrees and self.count(old) and self.count(new)):
            return -math.inf, math.inf
        error = self._noise * math.sqrt(1 / self.count(old) + 1 / self.count(new))
        half = t_quantile(self._degrees, 2 * alpha) * error
        return self.shift(old, new) - half, self.shift(old, new) + half

    def log_odds_of_bad(self, place: int, good: int, bad: int) -> float:
        """0 where the launches can't tell."""
        step = self.shift(bad, good)
        past_halfway = self.shift(place, good) - step / 2
        # However quiet the launches are, one that is near halfway belongs to neither side.
        if abs(past_halfway) < step / 6:
            return 0
        spread = 1 / self.count(place) + (1 / self.count(good) + 1 / self.count(bad)) / 4
        return step * past_halfway / (self._noise**2 * spread)


def _without_outliers(groups: dict[int, list[float]]) -> Iterator[tuple[int, list[float]]]:
    """A bad launch is no noise. Of each value, this keeps the most launches that agree."""
    gaps = [abs(a - b) for each in groups.values() for at, a in enumerate(each) for b in each[:at]]
    limit = max(_OUTLIER_SIGMAS * median(gaps or [0]), _LEAST_OUTLIER)
    for place, values in groups.items():
        near = [[other for other in values if abs(other - value) <= limit] for value in values]
        yield place, max(near, key=len, default=[])
