"""Figures against load: curves, their knees, and the frontier of throughput and speed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.analysis.grid import Cell, Grid, Scenario
from infersweep.config.load import WITH_LEVEL

LOAD_AXES = {"load.concurrency": "streams", "load.rate": "requests/s"}
_LEAST_BEND = 0.1
_MOST_GAIN_AFTER_KNEE = 0.15
_MOST_GAIN_PER_DOUBLING = 0.1  # over the last step of a curve that has flattened


@dataclass(frozen=True)
class Curve:
    """One variant under a rising load, all else being equal."""

    axis: str
    setting: Scenario  # the other labels
    variant: str
    cells: dict[float, Cell]  # by rising load

    def above(self, load: float) -> list[Cell]:
        """The cells under higher loads, from the nearest."""
        return [cell for higher, cell in self.cells.items() if higher > load]

    @property
    def knee(self) -> float | None:
        points = [point for cell in self.cells.values() for point in cell.valid]
        generates = all(p.entry.record.view.load.generates for p in points if p.entry.record)
        metric = "output_tokens_per_s" if generates else "requests_per_s"
        means = {load: cell.mean(metric) for load, cell in self.cells.items()}
        return knee_of([(load, mean) for load, mean in means.items() if mean is not None])


def curves_of(grid: Grid) -> list[Curve]:
    """The curves of each setting that was tried under two loads or more."""
    groups: dict[tuple[str, Scenario], list[tuple[float, Scenario]]] = {}
    for scenario in grid:
        labels = dict(scenario)
        loads = [axis for axis in LOAD_AXES if isinstance(labels.get(axis), int | float)]
        if loads:  # with both, concurrency is the cap on a rate
            rest = _without(scenario, (loads[-1], *WITH_LEVEL))
            groups.setdefault((loads[-1], rest), []).append((labels[loads[-1]], scenario))
    curves = []
    for (axis, shared), members in groups.items():
        crossed = len({load for load, _ in members}) < len(members)
        lines: dict[Scenario, dict[str, dict[float, Cell]]] = {}
        for load, scenario in sorted(members, key=lambda member: member[0]):
            by_variant = lines.setdefault(_without(scenario, (axis,)) if crossed else shared, {})
            for variant, cell in grid[scenario].items():
                by_variant.setdefault(variant, {})[load] = cell
        for setting, by_variant in lines.items():
            if any(len(cells) > 1 for cells in by_variant.values()):
                curves += [Curve(axis, setting, name, cells) for name, cells in by_variant.items()]
    return curves


def setting_of(scenario: Scenario) -> Scenario:
    """Its labels, less those of the load's level."""
    return _without(scenario, (*LOAD_AXES, *WITH_LEVEL))


def knee_of(line: Sequence[tuple[float, float]]) -> float | None:
    """The load that lies farthest above the straight line from the lowest load to the highest.

    None unless the curve really flattens: one that still climbs at its end has no knee.
    """
    if len(line) < 3:
        return None
    (first_load, first), (last_load, last) = line[0], line[-1]
    before = max(value for _, value in line[:-1])
    peak, doublings = max(before, last), math.log2(last_load / line[-2][0])
    still_climbs = last > before * (1 + _MOST_GAIN_PER_DOUBLING) ** doublings
    near_peak = [step for step in line[1:-1] if peak <= step[1] * (1 + _MOST_GAIN_AFTER_KNEE)]
    if peak - first <= _LEAST_BEND * first or still_climbs or not near_peak:
        return None
    slope = (last - first) / (last_load - first_load)
    height, load, value = max(
        (value - first - slope * (load - first_load), load, value) for load, value in near_peak
    )
    flattens = (last - value) / (last_load - load) < (value - first) / (load - first_load) / 2
    return load if flattens and height > _LEAST_BEND * (peak - first) else None


def frontier(places: Sequence[tuple[float, float]]) -> set[int]:
    """The indices of the places that no other one beats on both coordinates."""
    kept, highest = set(), float("-inf")
    for index in sorted(range(len(places)), key=lambda index: places[index], reverse=True):
        if places[index][1] > highest:
            kept.add(index)
            highest = places[index][1]
    return kept


def _without(scenario: Scenario, paths: tuple[str, ...]) -> Scenario:
    """The keys under a path go with it."""
    under = tuple(f"{path}." for path in paths)
    return tuple(label for label in scenario if not f"{label[0]}.".startswith(under))
