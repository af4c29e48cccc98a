"""Whole tunings of imagined servers, whose best point is known."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from infersweep.tuning.chooser import Budget, Chooser, Rules, TunedScenario
from infersweep.tuning.effects import axis_effects
from infersweep.tuning.final import decide
from infersweep.tuning.outlook import has_lost
from infersweep.tuning.space import Candidate, Space, TrialResult

LOADS = (2, 4, 8, 16)


class Imagined:
    """`latency` of a server under a load is None if the server doesn't start."""

    def __init__(self, axes, latency, limit, seed=0, noise=0.01):
        servers = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
        self.candidates = [Candidate(repr(s), s, load, 1, load) for s in servers for load in LOADS]
        self.scenario = TunedScenario(Space(self.candidates, frozenset(range(len(LOADS)))))
        self.latency, self.limit, self.noise = latency, limit, noise
        self.random = np.random.default_rng(seed)
        self.seconds, self.launches, self.measured = 0, 0, Counter()

    def read(self, point, share):
        each = self.candidates[point]
        seen = self.latency(each.settings, each.level)
        seen *= math.exp(self.random.normal(0, self.noise / math.sqrt(share)))
        strain = math.log(seen / self.limit)
        return TrialResult(
            point, math.log(each.level / seen), strain, strain <= 0, share, 100 * share
        )

    def tune(self, seconds=math.inf, launches=math.inf):
        known, running = self.scenario.known, None
        while True:
            budget = Budget((seconds, math.inf, launches), (self.seconds, 0, self.launches))
            chooser = Chooser([self.scenario], budget, Rules())
            if not (step := chooser.trial(running) or next(iter(chooser.final_runs()), None)):
                return decide(self.scenario.space, known, 0.02)
            each = self.candidates[step.point]
            if step.final or each.server != running:
                self.launches, self.seconds = self.launches + 1, self.seconds + 300
            running = None
            if self.latency(each.settings, each.level) is None:
                known.unfit.add(each.server)
                continue
            reading = self.read(step.point, 1 / 6)
            if step.final or not has_lost(reading, step.bar):
                reading = self.read(step.point, 1)
                self.measured[step.point, step.final and (id(step.final), step.pair)] += 1
            self.seconds += reading.seconds
            if step.final:
                step.final.runs[step.point, step.pair] = reading
                known.finals += [step.final] * (step.final not in known.finals)
                known.later_misses += [reading] * (not reading.meets)
            else:
                known.readings.append(reading)
                known.start_seconds[running := each.server] = 300

    def named(self, decision):
        each = self.candidates[decision.point]
        return each.settings | {"load": each.level}


AXES = {"batch": [4, 8, 16], "kernel": ["slow", "quick"], "idle": [True, False], "fits": [1, 0]}


def known_optimum(server, load):
    """Under 30 ms, 16 streams on the quick kernel with the largest batch do most."""
    step = 10 + {"slow": 2, "quick": 1}[server["kernel"]] * min(load, server["batch"])
    return step * max(load / server["batch"], 1) if server["fits"] else None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fits", [[1, 0], [0, 1]])
def test_it_names_the_optimum_within_14_launches(seed, fits):
    tuning = Imagined(AXES | {"fits": fits}, known_optimum, 30, seed)
    decision = tuning.tune(launches=14)
    named = tuning.named(decision)
    assert (named["batch"], named["kernel"], named["load"]) == (16, "quick", 16)
    assert decision.verdict == "better"
    assert tuning.launches <= 14
    assert len(tuning.scenario.known.unfit) <= 4  # of 12
    assert max(tuning.measured.values()) == 1


def test_it_ends_by_itself_and_tells_which_axes_mattered():
    tuning = Imagined(AXES, known_optimum, 30)
    decision = tuning.tune()
    assert tuning.named(decision)["batch"] == 16
    assert tuning.launches < 24
    effects = {each.axis: each for each in axis_effects(tuning.scenario.outlook(), decision.point)}
    assert effects["batch"].matters
    assert effects["kernel"].matters
    assert not effects["idle"].matters
    assert effects["fits"].unfit == [0]


def test_a_budget_is_kept_and_a_larger_one_goes_on():
    tuning = Imagined(AXES, known_optimum, 30)
    tuning.tune(seconds=3000)
    assert tuning.seconds <= 3000 + 400
    assert tuning.named(tuning.tune(seconds=30_000))["batch"] == 16
    assert max(tuning.measured.values()) == 1


def test_the_baseline_is_kept_if_it_is_the_best():
    tuning = Imagined({"cost": [1, 2, 3]}, lambda server, load: server["cost"] * (10 + load), 20)
    decision = tuning.tune()
    assert (decision.outcome, tuning.named(decision)) == ("keep", {"cost": 1, "load": 8})


def test_the_nearest_is_named_if_nothing_meets_the_slo():
    tuning = Imagined({"cost": [1.2, 1]}, lambda server, load: server["cost"] * (10 + load), 11)
    decision = tuning.tune()
    assert (decision.outcome, tuning.named(decision)) == ("none", {"cost": 1, "load": 2})


@pytest.mark.parametrize(("noise", "limit"), [(0.01, 18.1), (0.05, 22)])
def test_equal_servers_are_seldom_called_better(noise, limit):
    axes = {"a": [1, 2, 3], "b": "xy"}
    tunings = [Imagined(axes, lambda _, load: 10 + load, limit, seed, noise) for seed in range(20)]
    assert sum(each.tune(launches=12).verdict == "better" for each in tunings) <= 1


def test_an_unknown_figure_never_wins():
    tuning = Imagined({"a": [1, 2]}, None, 1)
    readings = [TrialResult(0, 1, -1), TrialResult(4, None, -1), TrialResult(5, 9, None, None)]
    tuning.scenario.known.readings += [*readings, TrialResult(6, 9, -1, share=0.5)]
    assert decide(tuning.scenario.space, tuning.scenario.known, 0.02).point == 0


class UnderRates(Imagined):
    """`latency` is a capacity here. Below it, every server serves the rate with the same wait."""

    def __init__(self, *given):
        super().__init__(*given)
        self.candidates = [
            Candidate(each.server, each.settings, rate, 1, rate)
            for each in self.candidates[:: len(LOADS)]
            for rate in (30, 60, 150)
        ]
        space = Space(self.candidates, frozenset(range(3)), follows_latency=False)
        self.scenario = TunedScenario(space)

    def read(self, point, share):
        each = self.candidates[point]
        capacity = self.latency(each.settings, each.level)
        strain = -1.5 if each.level <= capacity else 2
        score = math.log(min(each.level, capacity)) + self.random.normal(0, 0.002)
        return TrialResult(point, score, strain, strain <= 0, share, 100 * share)


@pytest.mark.parametrize("slots", [[2, 16], [2, 3, 16], [3, 2, 4, 16]])
def test_a_tie_below_capacity_says_nothing_of_the_next_rate(slots):
    tuning = UnderRates({"slots": slots}, lambda server, _: 35 * server["slots"], 1)
    assert tuning.named(tuning.tune()) == {"slots": 16, "load": 150}
