import numpy as np
import pytest

from infersweep.analysis.steps import find_steps


def quiet(runs=30, scenarios=8, noise=0.003, seed=0):
    return np.random.default_rng(seed).normal(5, noise, (runs, scenarios))


def marks(logs, threshold=0.02):
    return [(s.first, s.confirmed, s.sign, sorted(s.shifts)) for s in find_steps(logs, threshold)]


@pytest.mark.parametrize("scenarios", [1, 2, 8])
@pytest.mark.parametrize("first", [3, 7, 20])
def test_a_step_is_dated_sized_and_confirmed_once_by_its_third_run(scenarios, first):
    logs = quiet(scenarios=scenarios)
    logs[first:] += np.log(0.9)
    assert marks(logs) == [(first, first + 2, -1, list(range(scenarios)))]
    assert marks(logs[: first + 2]) == []
    assert np.exp(find_steps(logs, 0.02)[0].shifts[0]) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("bad", [[15], [15, 16], [10, 12, 14, 16]])
def test_bad_nights_are_no_change(bad):
    logs = quiet()
    logs[bad] -= 0.4
    assert marks(logs) == []


@pytest.mark.parametrize("drop", [0.03, 0.05, 0.6])
def test_a_bad_night_just_before_a_step_is_not_its_first(drop):
    logs = quiet()
    logs[15:] -= 0.1
    logs[14] -= drop
    assert [step.first for step in find_steps(logs, 0.02)] == [15]


@pytest.mark.parametrize("slowed", [[1], [0, 1, 2, 3], [0, 2, 3, 4, 5, 7]])
def test_only_the_scenarios_that_moved_are_named_despite_a_bad_night(slowed):
    logs = quiet()
    logs[15:, slowed] -= 0.1
    logs[9] -= 0.3
    assert marks(logs) == [(15, 17, -1, slowed)]


def test_a_fix_and_steps_in_other_scenarios_are_changes_of_their_own():
    logs = quiet(40)
    logs[10:15] -= 0.1
    logs[25:, 0] -= 0.2
    logs[27:, 1] -= 0.2
    logs[27:, 2] += 0.2
    everywhere = list(range(8))
    assert marks(logs) == [
        (10, 12, -1, everywhere),
        (15, 17, 1, everywhere),
        (25, 27, -1, [0]),
        (27, 29, -1, [1]),
        (27, 29, 1, [2]),
    ]


def test_a_scenario_that_was_missing_joins_the_known_step_without_a_second_alarm():
    logs = quiet()
    logs[15:] -= 0.1
    logs[14:21, 3] = logs[::2, 5] = logs[:22, 7] = np.nan
    assert marks(logs) == [(15, 17, -1, list(range(7)))]


def test_a_small_step_in_one_scenario_takes_six_runs():
    logs = quiet(40)
    logs[25:, 4] -= 0.035
    assert marks(logs) == [(25, 30, -1, [4])]


def test_steps_well_below_the_threshold_are_not_marked():
    logs = quiet(noise=0)
    logs[20:] -= 0.06
    assert (len(marks(logs)), marks(logs, threshold=0.1)) == (1, [])


@pytest.mark.parametrize(("scenarios", "noise"), [(1, 0.01), (4, 0.01), (2, 0.03)])
def test_two_noisy_weeks_seldom_show_a_change(scenarios, noise):
    assert sum(bool(marks(quiet(14, scenarios, noise, seed))) for seed in range(60)) <= 4


def test_a_weak_step_that_later_runs_contradict_is_withdrawn_and_costs_no_baseline():
    logs = np.resize([5.008, 4.992, 5.004, 4.996], (30, 1))
    logs[20:23] = 4.975
    assert marks(logs[:23]) == [(20, 22, -1, [0])]
    assert marks(logs[:25]) == []
    logs[25:] -= 0.05
    assert marks(logs) == [(25, 27, -1, [0])]


def test_two_bad_nights_are_no_change_in_a_scenario_that_the_third_lacks():
    logs = quiet()
    logs[20:22] -= 0.3
    logs[22, 0] = logs[19, 1] = np.nan
    assert marks(logs[:23]) == marks(logs) == []
