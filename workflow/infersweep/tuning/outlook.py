"""What the readings so far say of every candidate: its score, its SLO, its start and its time."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from infersweep.model.arrays import Flags, Floats
from infersweep.tuning.fitting import chance_to_start
from infersweep.tuning.regression import Forecast, SpaceArrays, forecast
from infersweep.tuning.space import Knowledge, Space, TrialResult

# A latency grows with the load by a power between 0 and 1, ever faster, and shrinks so with the
# GPUs. This is where the model starts from.
_LOAD_POWER, _LOAD_BEND, _GPU_POWER = 0.5, 0.04, -0.5
_START_S, _POINT_S = 300.0, 120.0  # until one of each has been timed
_CAUTION = 1.25  # real servers surprise more often than a normal distribution does
_NODES = (np.arange(12) + 0.5) / 12
_MOST_READINGS = 300


def bar_of(readings: Iterable[TrialResult]) -> float | None:
    """The score to beat."""
    return max((each.rank for each in readings if each.is_safe), default=None)


def has_lost(glimpse: TrialResult, bar: float | None) -> bool:
    """Whether a trial's first part shows that the rest is not worth measuring."""
    if glimpse.clearly_misses:
        return True
    return bar is not None and glimpse.score is not None and glimpse.score < bar - glimpse.noise


class Outlook:
    def __init__(self, space: Space, layout: SpaceArrays, known: Knowledge) -> None:
        self.space, self.layout, self.known = space, layout, known
        self._readings = _most_telling(known.readings)
        load, size = layout.load, layout.size[layout.setup]
        self._typical = _LOAD_POWER * load + _LOAD_BEND * load**2 + _GPU_POWER * size

    @cached_property
    def slowness(self) -> Forecast:
        """The log of each candidate's scale over its score."""
        prior = self._typical * self.space.follows_latency
        scored = [each for each in self._readings if each.score is not None]
        if not scored:
            return Forecast(prior, np.full(len(prior), 0.25))
        seen = np.array([each.point for each in scored])
        scores = np.array([each.score for each in scored])
        # A score of next to nothing, such as a goodput past the SLO, would swamp the others.
        values = self.layout.scale[seen] - scores - prior[seen]
        values = np.minimum(values, values.min() + 3)
        found = forecast(self.layout, seen, values, np.array([each.noise for each in scored]))
        return Forecast(prior + found.mean, found.variance)

    @property
    def scores(self) -> Floats:
        return self.layout.scale - self.slowness.mean

    @cached_property
    def strain(self) -> Forecast | None:
        """Its variance is what remains once a candidate's slowness is known."""
        strained = [each for each in self._readings if each.strain is not None]
        if not strained:
            return None
        seen = np.array([each.point for each in strained])
        # Far past capacity a latency grows without bound, which says little of other points.
        values = np.array([each.strain for each in strained])
        values = np.where(values > 1, 1 + np.log(np.maximum(values, 1)), values)
        noise = np.array([each.noise for each in strained])
        if not self.space.follows_latency:
            found = forecast(self.layout, seen, values - self._typical[seen], noise, size=2)
            return Forecast(self._typical + found.mean, found.variance)
        slow = self.slowness.mean
        found = forecast(self.layout, seen, values - slow[seen], noise, size=0.3, regressor=slow)
        return Forecast(slow + found.mean, found.variance, 1 + found.slope)

    @cached_property
    def starts(self) -> Floats:
        """Each candidate's chance that its server starts."""
        if not self.known.unfit:
            return np.ones(len(self.layout.load))
        started = {self.space.candidates[each.point].server for each in self.known.readings}
        started |= self.known.start_seconds.keys()
        return chance_to_start(self.layout, started, self.known.unfit)[self.layout.setup]

    @cached_property
    def seconds(self) -> Floats:
        """How long each candidate would take whole."""
        timed = [each for each in self._readings if each.seconds]
        if not timed:
            return np.full(len(self.layout.load), _POINT_S)
        seen = np.array([each.point for each in timed])
        took = np.log([(each.seconds or 0) / each.share for each in timed])
        terms = np.array([self.slowness.mean, self.layout.load])
        terms -= terms[:, seen].mean(axis=1, keepdims=True)
        # It is proportional to a request's time, unless the points say otherwise.
        rest, there = took - took.mean() - terms[0, seen], terms[:, seen]
        powers = np.linalg.solve(there @ there.T + np.eye(2) / 10, there @ rest)
        seconds: Floats = np.exp(took.mean() + terms[0] + powers @ terms)
        return seconds

    @cached_property
    def start_seconds(self) -> Floats:
        timed = self.known.start_seconds
        usual = float(np.median(list(timed.values()))) if timed else _START_S
        by_setup = np.array([timed.get(server, usual) for server in self.layout.servers])
        return by_setup[self.layout.setup]

    @cached_property
    def is_open(self) -> Flags:
        """Whether each candidate may still be measured."""
        is_open = self.starts > 0
        is_open[[r.point for r in self.known.readings if r.is_whole or r.is_unknown]] = False
        for point in self.known.broken:
            is_open &= ~self.layout.from_up(point)
        return is_open

    def gains(self, bar: float | None) -> tuple[Floats, Floats]:
        """Each candidate's expected gain, as a share of `bar`, and its chance of any."""
        spread, score = np.sqrt(self.slowness.variance) * _CAUTION, self.scores
        floor = bar if bar is not None else score.min() - 1
        beats = np.maximum(ndtr((score - floor) / spread), 1e-12)
        # Evenly likely outcomes among those that beat the bar.
        luck = -ndtri(beats[:, None] * _NODES) * spread[:, None]
        gain = np.expm1(np.clip(score[:, None] + luck - floor, 0, 20))
        meets = np.ones_like(gain)
        if strain := self.strain:
            # The second term smooths over the gaps between the outcomes.
            doubt = np.sqrt(strain.variance * _CAUTION**2 + (spread * strain.slope / 8) ** 2)
            meets = ndtr((strain.slope * luck - strain.mean[:, None]) / doubt[:, None])
            meets = np.maximum(meets, self._chance_of_room[:, None])
        # A doubtful start counts twice: what has never started stays unexplored, and so alluring.
        weight = beats * self.starts**2 * self._unrefuted(bar)
        return weight * (gain * meets).mean(axis=1), weight * meets.mean(axis=1)

    @cached_property
    def _chance_of_room(self) -> Floats:
        """The least chance that a server which kept up with one rate keeps up with a higher one.

        Below their capacities all servers look alike, so a tie there says nothing of the next rate.
        """
        layout = self.layout
        held = np.full(len(layout.servers), -np.inf)
        if self.space.load_strains and not self.space.follows_latency:
            safe = [each.point for each in self.known.readings if each.is_safe]
            np.maximum.at(held, layout.setup[safe], layout.load[safe])
        beyond = layout.load - held[layout.setup]
        return np.where(beyond > 0, np.exp(-2 * beyond) / 2, 0)

    def _unrefuted(self, bar: float | None) -> Floats:
        """Next to nothing for a trial that has lost, and for the loads above a clear miss."""
        weight = np.ones(len(self.layout.load))
        for each in self.known.readings:
            if each.clearly_misses and self.space.load_strains:
                weight[self.layout.from_up(each.point)] = 1e-9
            elif not each.is_whole and has_lost(each, bar):
                weight[each.point] = 1e-9
        return weight


def _most_telling(readings: Sequence[TrialResult]) -> Sequence[TrialResult]:
    """Of very many, an even sample, the best and the newest, so that a choice stays quick."""
    if len(readings) <= _MOST_READINGS:
        return readings
    third, places = _MOST_READINGS // 3, range(len(readings))
    sample = np.random.default_rng(0).choice(len(readings), third, replace=False).tolist()
    ranked = sorted(places, key=lambda at: (readings[at].can_win, readings[at].rank))
    return [readings[at] for at in dict.fromkeys([*ranked[-third:], *places[-third:], *sample])]
