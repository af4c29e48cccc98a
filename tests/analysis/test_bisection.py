import math
import random

import pytest

from infersweep.analysis.bisection import Bisection


def search(speed, count=64, noise=0.01, seed=0, scenarios=1):
    """`speed` takes a place, a repeat and a scenario, and gives None for a failure."""
    rng = random.Random(seed)

    def launch(place, repeat):
        speeds = {key: speed(place, repeat, key) for key in range(scenarios)}
        return {key: math.log(v) + rng.gauss(0, noise) for key, v in speeds.items() if v}

    bisection = Bisection(count, launch, 0.02, 10)
    return bisection.run(), sum(map(len, bisection.launches))


def slowed_from(first, by=0.95):
    return lambda place, *_: by if place >= first else 1


def test_every_place_of_a_noisy_slowdown_is_found_in_few_launches():
    found = [search(slowed_from(first), seed=first) for first in range(1, 64)]
    assert [(v.outcome, v.bad) for v, _ in found] == [("found", first) for first in range(1, 64)]
    assert sum(launches for _, launches in found) / len(found) < 25


@pytest.mark.parametrize("count", [2, 3])
def test_few_values_without_noise(count):
    verdict, _ = search(slowed_from(1), count, noise=0)
    assert (verdict.outcome, verdict.bad) == ("found", 1)
    assert verdict.shift == pytest.approx(math.log(0.95))


@pytest.mark.parametrize(
    ("unlucky", "speed"), [(31, 0.95), (31, 0.6), (47, 1), (0, 0.7), (63, 0.7)]
)
def test_one_misleading_launch_is_taken_back(unlucky, speed):
    def speeds(place, repeat, _):
        return speed if (place, repeat) == (unlucky, 1) else slowed_from(40)(place)

    verdict, _ = search(speeds, noise=0.003)
    assert (verdict.outcome, verdict.bad) == ("found", 40)


@pytest.mark.parametrize(("by", "outcome"), [(1, "same"), (0.995, "same"), (1.1, "better")])
def test_ends_without_a_drop_cost_no_step(by, outcome):
    verdict, launches = search(slowed_from(9, by), noise=0.002)
    assert (verdict.outcome, launches) == (outcome, 6)


def test_too_much_noise_gives_no_wrong_answer():
    verdicts = [search(slowed_from(20, 0.97), noise=0.05, seed=seed)[0] for seed in range(20)]
    assert all(v.bad == 20 for v in verdicts if v.outcome == "found")
    assert sum(v.outcome == "unclear" for v in verdicts) >= 17


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ({31, 32, 47}, ("found", 39, 40)),
        ({0, 63}, ("found", 39, 40)),
        ({39, 40}, ("unclear", 38, 41)),
        (set(range(40, 64)), ("unclear", 0, None)),
        (set(range(64)), ("unclear", None, None)),
    ],
)
def test_values_that_fail_are_passed_over_and_never_blamed(broken, expected):
    verdict, _ = search(lambda at, *_: None if at in broken else slowed_from(40)(at), noise=0.003)
    assert (verdict.outcome, verdict.good, verdict.bad) == expected


@pytest.mark.parametrize("middle", [0.97, 0.95, 0.93])
def test_of_two_slowdowns_the_first_is_named(middle):
    verdict, _ = search(lambda at, *_: 1 if at < 20 else middle if at < 50 else 0.9, noise=0.003)
    assert (verdict.outcome, verdict.bad) == ("found", 20)


def test_a_slowdown_in_one_scenario_is_not_watered_down_by_the_others():
    verdict, _ = search(lambda at, _, key: 0.9 if at >= 11 and key == 3 else 1, scenarios=10)
    assert (verdict.outcome, verdict.bad, verdict.scenarios) == ("found", 11, (3,))


def test_a_slow_drift_has_no_first_bad_value():
    assert search(lambda place, *_: 1 - place / 1000, noise=0.002)[0].outcome == "unclear"
