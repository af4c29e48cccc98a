"""The trend of the primary metric over all stored runs, and its changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from infersweep.analysis.differences import Difference, differences
from infersweep.analysis.grid import Point, read_point, scenario_name, scenario_of, search_answers
from infersweep.analysis.runs import StoredRun, Track, stored_runs
from infersweep.analysis.step_evidence import CONFIRMING_RUNS, LEAST_BASELINE
from infersweep.analysis.steps import find_steps
from infersweep.model.metrics import METRICS
from infersweep.store.results import PointEntry, Results

LEAST_RUNS = LEAST_BASELINE + CONFIRMING_RUNS
_MOST_NAMED = 3


@dataclass(frozen=True)
class Change:
    before: StoredRun  # the last run at the old level
    first: StoredRun  # the first at the new one
    confirmed_by: StoredRun
    is_worse: bool
    ratios: dict[Track, float]  # new level / old level
    differences: tuple[Difference, ...]  # between `before` and `first`

    @property
    def ratio(self) -> float:
        return math.exp(fmean(map(math.log, self.ratios.values())))


class Trend:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.over = results.options.history.over
        self.metric = METRICS[results.options.compare.metric]
        self.arranged = stored_runs(results, self.over)
        self.runs, self.tracks = self.arranged.runs, self.arranged.tracks

    @cached_property
    def _answers(self) -> dict[str, Point]:
        """By a search's name, its best probe."""
        stored = self.arranged.stored
        best = {search.record.best_point for search in stored.searches if search.record}
        probes = [read_point(entry) for entry in stored.points if entry.name in best]
        answers = search_answers(stored, probes)
        return {search.name: point for search, point in zip(stored.searches, answers, strict=True)}

    @cached_property
    def _trusted(self) -> dict[tuple[StoredRun, Track], list[Point]]:
        """The repeats that have the figure, as the track's latest run defines it."""
        found, definitions = {}, dict[Track, str | None]()
        for run in reversed(self.runs):
            for track, entries in run.repeats.items():
                points = []
                for entry in entries:
                    if isinstance(entry, PointEntry):
                        point = read_point(entry, self.metric.name)
                    else:
                        point = self._answers[entry.name]
                    if point.valid and point.values.get(self.metric.name, 0) > 0:
                        how = point.record.definitions.get(self.metric.source)
                        points += [point] * (definitions.setdefault(track, how) == how)
                if points:
                    found[run, track] = points
        return found

    def figure(self, run: StoredRun, track: Track) -> float | None:
        """The mean over the repeats. None where it wasn't measured, or is withheld."""
        points = self._trusted.get((run, track))
        return fmean(point.values[self.metric.name] for point in points) if points else None

    def series(self, track: Track) -> list[float | None]:
        """One figure for each of `runs`."""
        return [self.figure(run, track) for run in self.runs]

    @cached_property
    def usable_runs(self) -> list[StoredRun]:
        usable = {run for run, _ in self._trusted}
        return [run for run in self.runs if run in usable]

    @cached_property
    def changes(self) -> list[Change]:
        origins = dict.fromkeys(track.origin for track in self.tracks)
        found = [change for origin in origins for change in self._changes_of(origin)]
        return sorted(found, key=lambda change: self.runs.index(change.first))

    def _changes_of(self, origin: str) -> Iterator[Change]:
        tracks = [track for track in self.tracks if track.origin == origin]
        runs = [run for run in self.runs if any((run, t) in self._trusted for t in tracks)]
        if len(runs) < LEAST_RUNS:
            return
        figures = [[self.figure(run, track) or math.nan for track in tracks] for run in runs]
        for step in find_steps(np.log(figures), self.results.options.compare.threshold):
            ratios = {tracks[at]: math.exp(shift) for at, shift in sorted(step.shifts.items())}
            earlier, later = runs[: step.first][::-1], runs[step.first :]
            pairs = [
                (self._nearest(earlier, track).record, self._nearest(later, track).record)
                for track in ratios
            ]
            searched = next(
                (s.record.over for s in self.arranged.stored.searches if s.record), None
            )
            yield Change(
                next(run for run in earlier if any((run, t) in self._trusted for t in ratios)),
                runs[step.first],
                runs[step.confirmed],
                (step.sign > 0) != self.metric.higher_is_better,
                ratios,
                tuple(each for each in differences(pairs, searched) if each.key != self.over),
            )

    def _nearest(self, runs: list[StoredRun], track: Track) -> Point:
        return next(self._trusted[run, track][0] for run in runs if (run, track) in self._trusted)

    @cached_property
    def current(self) -> list[StoredRun]:
        """The runs that the experiment names now. Of several, those that were measured last."""
        named = {entry.name for entry in self.results.entries}
        own = {
            run: [e.record.provenance for e in run.entries if e.name in named and e.record]
            for run in self.runs
        }
        # A block's name is that of the command which measured it, and then its number.
        commands = {
            run: {(each.block or "").rpartition("-")[0] for each in origins}
            for run, origins in own.items()
            if origins
        }
        if not commands:
            return []
        *_, latest = commands
        shared = commands[latest] - {""}
        return [run for run in commands if run is latest or commands[run] & shared]

    def name_of(self, track: Track) -> str:
        words = [track.variant] * (len({each.variant for each in self.tracks}) > 1)
        words += [scenario_name(scenario_of(track.labels))] * bool(track.labels or not words)
        origin = f" ({track.origin})" * (len({each.origin for each in self.tracks}) > 1)
        return ", ".join(words) + origin

    def scenarios_of(self, change: Change) -> str:
        names = [self.name_of(track) for track in change.ratios]
        origin = next(iter(change.ratios)).origin
        total = sum(track.origin == origin for track in self.tracks)
        if len(names) == total:
            return "every scenario"
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        return "; ".join(names[:_MOST_NAMED]) + more


def run_name(run: StoredRun) -> str:
    return "not set" if run.value is None else str(run.value)


def history_failures(trend: Trend) -> Iterator[str]:
    """What `gate.history` fails for."""
    metric = trend.metric.name
    for change in trend.changes:
        if change.is_worse and change.confirmed_by in trend.current:
            yield (
                f"{metric} is worse by {abs(change.ratio - 1):.1%} since {trend.over}="
                f"{run_name(change.first)}, in {trend.scenarios_of(change)}"
            )
    if trend.current and trend.current[-1] not in trend.usable_runs:
        yield f"{trend.over}={run_name(trend.current[-1])} has no trusted {metric} to judge"
