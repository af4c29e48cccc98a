"""Decides what to measure next: the baseline, the trials most worth their price, then the final."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from infersweep.model.arrays import Flags, Floats
from infersweep.tuning.final import FEWEST_PAIRS, final_of, runs_due
from infersweep.tuning.outlook import Outlook, bar_of
from infersweep.tuning.regression import SpaceArrays
from infersweep.tuning.space import Final, Knowledge, Space

FIRST_LOOK = 1 / 6  # the share of a point after which it may be stopped
# A trial is worth a launch if it is expected to gain this share of the best so far. On a server
# that is up, a quarter of it will do.
LEAST_GAIN = 0.004
_LEAST_CHANCE = 0.02  # of meeting the SLO, while nothing has
_MOST_UNKNOWN = 8
_MOST_FAILED_STARTS = 6  # with none that worked, the cause is hardly in the settings

Launch = tuple[str, int]  # of a final: its server, and its pair


@dataclass(frozen=True)
class Budget:
    """Each holds GPU-seconds, seconds and launches."""

    limits: Sequence[float] = (np.inf, np.inf, np.inf)
    spent: Sequence[float] = (0, 0, 0)

    @cached_property
    def left(self) -> Floats:
        left: Floats = np.subtract(self.limits, self.spent, dtype=float)
        return left

    @cached_property
    def prices(self) -> Floats:
        """Each as a share of its limit. Where only launches count, time still breaks ties."""
        prices: Floats = 1 / np.array(self.limits, dtype=float)
        if not prices[:2].any():
            prices[0] = prices[2] / 30_000 or 1
        return prices


@dataclass
class TunedScenario:
    space: Space
    known: Knowledge = field(default_factory=Knowledge)

    @cached_property
    def layout(self) -> SpaceArrays:
        return SpaceArrays(self.space.candidates)

    def outlook(self) -> Outlook:
        return Outlook(self.space, self.layout, self.known)


@dataclass(frozen=True)
class NextTrial:
    scenario: int
    point: int
    bar: float | None = None  # a trial that clearly falls short of this score may be stopped
    final: Final | None = None  # it is a run of this final, and no trial
    pair: int = 0


@dataclass(frozen=True)
class Rules:
    pairs: int = 3  # the most in a final; with 0 there is none, and nothing is kept back for one
    threshold: float = 0.02
    least_gain: float = LEAST_GAIN


class Chooser:
    """For one moment: make another when more is known."""

    def __init__(self, scenarios: Sequence[TunedScenario], budget: Budget, rules: Rules) -> None:
        self.scenarios, self.budget, self.rules = scenarios, budget, rules
        self.outlooks = [scenario.outlook() for scenario in scenarios]
        self.finals = [final_of(each.space, each.known) for each in scenarios]
        self.is_short_of_budget = False  # it has passed over a trial for its price alone

    @property
    def is_blind(self) -> bool:
        """Whether trials keep giving no figure to trust, so that more would be wasted."""
        readings = [each for scenario in self.scenarios for each in scenario.known.readings]
        return not any(self.finals) and sum(each.is_unknown for each in readings) >= _MOST_UNKNOWN

    def trial(self, running: str | None = None, barred: Collection[str] = ()) -> NextTrial | None:
        """None once no trial is worth its price. `barred` servers are left to other jobs."""
        known = [scenario.known for scenario in self.scenarios]
        has_started = any(each.readings or each.start_seconds for each in known)
        if not has_started and max(len(each.unfit) for each in known) >= _MOST_FAILED_STARTS:
            return None
        if self.is_blind:
            return None
        offers = [offer for at in range(len(known)) for offer in self._offers(at, running, barred)]
        return max(offers, key=lambda offer: offer[0])[1] if offers else None

    def final_runs(self, running: Launch | None = None) -> list[NextTrial]:
        """Those that are due and that the budget allows. Those that can share a launch adjoin."""
        steps, left = list[NextTrial](), self.budget.left.copy()
        paid = {running} if running else set()
        for at, final in enumerate(self.finals):
            due = runs_due(final, self.rules.pairs, self.rules.threshold) if final else []
            for pair in dict.fromkeys(pair for _, pair in due):
                # Half a pair tells nothing, and one pair gives no interval.
                needed = [(point, each) for point, each in due if pair <= each <= max(pair, 1)]
                whole = self._charge(at, needed, paid.copy())
                # Times are estimates, and a final that has begun is not given up for one.
                is_begun = bool(final and final.runs) and pair < FEWEST_PAIRS
                if (left[:2] <= 0).any() or (whole > left)[2 * is_begun :].any():
                    self.is_short_of_budget = True
                    break
                own = [(point, each) for point, each in due if each == pair]
                left = left - self._charge(at, own, paid)
                steps += [NextTrial(at, point, None, final, pair) for point, _ in own]
        return sorted(steps, key=lambda step: step.pair)

    def _charge(self, at: int, runs: Iterable[tuple[int, int]], paid: set[Launch]) -> Floats:
        """What these points take in these pairs. Their launches join `paid`, for others to use."""
        cost, outlook = np.zeros(3), self.outlooks[at]
        for point, pair in runs:
            launch = self.scenarios[at].space.candidates[point].server, pair
            amounts = (
                _amounts(outlook.layout, outlook.seconds, 0) if launch in paid else self._costs[at]
            )
            cost += amounts[:, point]
            paid.add(launch)
        return cost

    @cached_property
    def _costs(self) -> list[Floats]:
        """By scenario: what each candidate takes, whole and on a fresh launch."""
        return [
            _amounts(each.layout, each.seconds + each.start_seconds, 1) for each in self.outlooks
        ]

    def _offers(
        self, at: int, running: str | None, barred: Collection[str]
    ) -> Iterator[tuple[tuple[bool, bool, float], NextTrial]]:
        """A scenario's best trial, and how it ranks against those of other scenarios."""
        outlook, space = self.outlooks[at], self.scenarios[at].space
        layout, known, prices = outlook.layout, outlook.known, self.budget.prices
        is_up = layout.on([running])
        is_open = outlook.is_open & ~layout.on(barred)
        starting = _amounts(layout, outlook.start_seconds, 1) * ~is_up
        measuring = _amounts(layout, outlook.seconds, 0)
        rejected = known.rejected
        standing = [each for each in known.readings if each.point not in rejected]
        in_baseline = np.zeros(len(is_open), dtype=bool)
        in_baseline[list(space.baseline)] = True
        for is_baseline in (True, False):
            allowed = is_open & in_baseline if is_baseline else is_open
            if not allowed.any():
                continue
            rivals = [each for each in standing if in_baseline[each.point] or not is_baseline]
            bar = bar_of(rivals)
            gain, chance = outlook.gains(bar)
            if bar is not None:
                allowed &= gain >= self.rules.least_gain / np.where(is_up, 4, 1)
            elif rivals and self.rules.least_gain:
                allowed &= (chance >= _LEAST_CHANCE) | self._last_resort(outlook, is_baseline)
            affordable = allowed & self._affordable(at, starting + measuring, is_up)
            if not affordable.any():
                self.is_short_of_budget |= bool(allowed.any())
                continue
            if known.readings:
                price = prices @ measuring * (FIRST_LOOK + (1 - FIRST_LOOK) * chance)
                point, worth = _best(layout, affordable, gain, price, prices @ starting)
            else:
                point, worth = _opening(outlook, affordable), np.inf
            yield (is_baseline, is_baseline and is_up[point], worth), NextTrial(at, point, bar)
            return

    def _last_resort(self, outlook: Outlook, is_baseline: bool) -> Flags | bool:
        """Before it says that a server meets the SLO at no load, it tries the lowest."""
        layout, readings = outlook.layout, outlook.known.readings
        own = [r for r in readings if not is_baseline or r.point in outlook.space.baseline]
        nearest = min(own, key=lambda each: np.inf if each.strain is None else each.strain)
        same = layout.setup == layout.setup[nearest.point]
        lowest: Flags = same & (layout.load == layout.load[same].min())
        lowest[[each.point for each in readings]] = False
        return lowest

    def _affordable(self, at: int, costs: Floats, is_up: Flags) -> Flags:
        """Whether the budget would still cover the finals, should that candidate win."""
        left, known = self.budget.left[:, None], self.scenarios[at].known
        if (left[:2] <= 0).any():
            return np.zeros(len(is_up), dtype=bool)
        if not known.readings:  # its times are guesses
            has_launch: Flags = is_up | (left[2] >= 1)
            return has_launch
        pair, paid = np.zeros_like(costs), set[Launch]()
        for other, final in enumerate(self.finals):
            each, baseline = self._costs[other], list(self.scenarios[other].space.baseline)
            leader = each[:, [final.leader]] if final else each.min(axis=1, keepdims=True)
            if final and other != at:
                leader = self._charge(other, [(final.leader, 0)], paid)[:, None]
            pair += np.maximum(each, leader) if other == at else leader
            if final and final.baseline is not None:
                pair += self._charge(other, [(final.baseline, 0)], paid)[:, None]
            elif final and final.leader in baseline:
                pair += leader
            elif self.outlooks[other].starts[baseline].any():
                pair += np.median(each[:, baseline], axis=1, keepdims=True)
        limits = np.array(self.budget.limits)[:, None]
        pairs = np.where(
            (self.rules.pairs * pair <= limits / 3).all(axis=0), self.rules.pairs, FEWEST_PAIRS
        )
        # A budget that a final would all but use up is better spent on looking.
        if (FEWEST_PAIRS * pair.min(axis=1, keepdims=True) > limits * 2 / 3).any():
            pairs = np.zeros_like(pairs)
        return np.asarray((costs + pairs * pair <= left).all(axis=0))


def _amounts(layout: SpaceArrays, seconds: Floats, launches: int) -> Floats:
    return np.array([seconds * layout.gpus, seconds, np.full(len(seconds), launches)])


def _best(
    layout: SpaceArrays, allowed: Flags, gain: Floats, measuring: Floats, starting: Floats
) -> tuple[int, float]:
    """The candidate that gains most for its price, and that quotient."""
    gain, setup = gain * allowed, layout.setup
    most = np.zeros(len(layout.servers))
    np.maximum.at(most, setup, gain)
    # A launch serves the other loads too. Their gains overlap, so only a part of them counts.
    others = np.minimum(np.bincount(setup, gain)[setup] - gain, 2 * most[setup]) / 2
    worth = (gain + others * (starting > 0) * (gain == most[setup])) / (measuring + starting)
    point = int(np.argmax(np.where(allowed, worth, -1)))
    first = np.argmax(np.where(allowed & (setup == setup[point]), gain / measuring, -1))
    return int(first), float(worth[point])


def _opening(outlook: Outlook, allowed: Flags) -> int:
    """On the fewest GPUs, and at a rather high load, since too high a one is soon stopped."""
    layout = outlook.layout
    off = np.abs(layout.load - np.quantile(layout.load, 2 / 3))
    order = np.lexsort((off, layout.gpus, -outlook.starts.round(1), ~allowed))
    return int(order[0])
