"""Lines up two folders of results, whose ids may have nothing in common."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from infersweep.analysis.comparison import Comparison, compare
from infersweep.analysis.differences import as_words
from infersweep.analysis.grid import Cell, Grid, Scenario, scenario_name, scenario_of
from infersweep.analysis.pairs import lacking, why_unusable
from infersweep.analysis.study import Study
from infersweep.config.judging import Compare
from infersweep.plan.identity import flatten

_LENGTHS = ("load.input_tokens", "load.output_tokens")
_LOAD = ("load.concurrency", "load.rate", *_LENGTHS)


@dataclass(frozen=True)
class Matched:
    """One variant, old against new."""

    name: str
    comparison: Comparison | None  # None: they share no scenario
    only_old: list[str]
    only_new: list[str]
    spare_repeats: int  # points of a repeat that the other side lacks
    shared_points: int  # the very same measurement on both sides


@dataclass(frozen=True, eq=False)
class _Place:
    cell: Cell
    labels: dict[str, Any]
    settings: dict[str, Any]  # by dotted path; empty where nothing was tried
    is_offline: bool = False

    @classmethod
    def of(cls, cell: Cell) -> "_Place":
        records = (point.entry.record or point.entry.failure for point in cell.points)
        record = next(filter(None, records), None)
        if not record:
            return cls(cell, dict(cell.scenario), {})
        settings = dict(flatten(record.settings))
        return cls(cell, dict(cell.scenario), settings, record.view.load.is_offline)

    def key(self, paths: Sequence[str], names: Sequence[str] = ()) -> Hashable:
        values = [*map(self.settings.get, paths), *map(self.labels.get, names)]
        return self.is_offline, *(v if isinstance(v, int | float) else as_words(v) for v in values)

    @property
    def words(self) -> str:
        load = {path: value for path in _LOAD if (value := self.settings.get(path)) is not None}
        return scenario_name(tuple((load | self.labels).items()))


def variant_pairs(old: Study, new: Study) -> list[tuple[str, str]]:
    """Variants of the same name or, against a folder of just one, the baseline."""
    before, after = old.results, new.results
    if shared := [name for name in after.variants if name in before.variants]:
        return [(name, name) for name in shared]
    lone = 1 in (len(before.variants), len(after.variants))
    return [(before.baseline, after.baseline)] if lone else []


def match(old: Study, new: Study, variants: tuple[str, str], rule: Compare) -> Matched:
    olds, news = (
        [_Place.of(row[name]) for row in study.compared.values() if name in row]
        for study, name in zip((old, new), variants, strict=True)
    )
    searched = new.searched if old.searched == new.searched else None
    load = [
        path
        for path in _LOAD
        if path != searched and not (_untold(path, old, olds) or _untold(path, new, news))
    ]
    partners: dict[_Place, _Place] = {}
    taken: set[_Place] = set()
    for before, after in _candidates(olds, news, load):
        if after not in partners and before not in taken:
            partners[after] = before
            taken.add(before)

    grid: Grid = {}
    for after in filter(partners.__contains__, news):
        scenario = after.cell.scenario
        sides = {"old": partners[after].cell, "new": after.cell}
        grid[scenario] = {side: _renamed(cell, side, scenario) for side, cell in sides.items()}
    repeats = [[{p.entry.repeat for p in c.points} for c in row.values()] for row in grid.values()]
    # A scenario that new has dropped, or that broke before it could be matched, may hide a loss.
    dropped = (place for place in olds if place not in taken and place.cell.valid)
    unmatched = {scenario_of({"old": place.words}): lacking("new") for place in dropped}
    for place in news:
        if place not in partners and not place.cell.valid:
            first = _renamed(place.cell, "new", ()).points[0]
            unmatched[place.cell.scenario] = why_unusable(first) or lacking("new")
    return Matched(
        variants[1] if variants[0] == variants[1] else f"{variants[0]} (old), {variants[1]} (new)",
        compare(grid, "new", "old", rule, searched, unmatched) if grid else None,
        [place.words for place in olds if place not in taken],
        [place.words for place in news if place not in partners],
        sum(len(before ^ after) for before, after in repeats),
        sum(
            before.record == after.record
            for row in grid.values()
            for before, after in product(row["old"].valid, row["new"].valid)
        ),
    )


def _candidates(
    olds: list[_Place], news: list[_Place], load: list[str]
) -> Iterator[tuple[_Place, _Place]]:
    """The surest matches first."""
    old_axes, new_axes = ({axis for p in side for axis in p.labels} for side in (olds, news))
    paths = sorted(a for a in (old_axes | new_axes) - set(_LOAD) if "." in a or a == "hardware")
    rows = sorted((old_axes & new_axes) - {*paths, *_LOAD})
    tried = [[place for place in side if place.settings] for side in (olds, news)]
    yield from _unique(*tried, key=lambda place: place.key([*load, *paths], rows))
    yield from _unique(*tried, key=lambda place: place.key(load, rows))
    for before, after in _unique(olds, news, key=lambda place: frozenset(place.cell.scenario)):
        if not (before.settings and after.settings):
            yield before, after


def _unique(
    *sides: list[_Place], key: Callable[[_Place], Hashable]
) -> Iterator[tuple[_Place, _Place]]:
    """The pairs whose key stands once on each side."""
    once = []
    for side in sides:
        keys = [key(place) for place in side]
        counts = Counter(keys)
        once.append({k: place for k, place in zip(keys, side, strict=True) if counts[k] == 1})
    olds, news = once
    return ((olds[k], place) for k, place in news.items() if k in olds)


def _untold(path: str, study: Study, places: list[_Place]) -> bool:
    """Imported files often leave out the lengths; the comparison then checks the token counts."""
    known = any(place.settings.get(path) is not None for place in places)
    return path in _LENGTHS and "imported" in study.origins and not known


def _renamed(cell: Cell, variant: str, scenario: Scenario) -> Cell:
    points = [replace(point, entry=replace(point.entry, variant=variant)) for point in cell.points]
    return Cell(scenario, variant, points)
