"""Compares a variant with its baseline: one overall verdict, and a family of detailed ones."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from infersweep.analysis.differences import Difference, Pair, differences, unlike_workloads
from infersweep.analysis.grid import Cell, Grid, Point, Scenario
from infersweep.analysis.metrics import HEADLINE, METRICS, Metric, origin_of, unlike_definitions
from infersweep.analysis.verdict import Ratio, Spread, judge, repeats_needed
from infersweep.config.judging import Compare

_ABSENT_IN_BOTH = "neither has a value above zero"
_LONE = "the scenario has only one repeat"
_FOLLOW_A_RATE = {"output_tokens_per_s", "total_tokens_per_s", "requests_per_s"}


@dataclass(frozen=True)
class Comparison:
    variant: str
    baseline: str
    metric: Metric
    threshold: float
    overall: Ratio | None  # None: no pair could be compared
    repeats_needed: int | None  # for an inconclusive one; None: more than is worth advising
    scenario_count: int  # those in the overall ratio
    scenarios: dict[Scenario, dict[str, Ratio]]  # by metric
    pairs: int
    unpaired: dict[Scenario, int]  # pairs whose points did not run in one block
    left_out: dict[str, int]  # why -> pairs that the overall ratio lacks
    unlike: tuple[str, ...]  # why the two may not be doing the same work
    differences: tuple[Difference, ...]
    paced: bool  # in some pairs a schedule sets the primary metric, unless the server falls behind

    @property
    def verdict(self) -> str | None:
        return self.overall.verdict if self.overall else None

    @property
    def lacks(self) -> dict[str, int]:
        """The pairs left out that were asked for, and could hide a regression."""
        return {
            why: count
            for why, count in self.left_out.items()
            if why not in (_ABSENT_IN_BOTH, _LONE)
        }


def compare(
    grid: Grid, variant: str, baseline: str, rule: Compare, searched: str | None = None
) -> Comparison:
    primary = METRICS[rule.metric]
    names = dict.fromkeys([primary.name, *["capacity"] * bool(searched), *HEADLINE])
    left_out: Counter[str] = Counter()
    unlike: dict[str, None] = {}
    pairs: list[Pair] = []
    unpaired: Counter[Scenario] = Counter()
    logs: dict[Scenario, dict[str, dict[int, float]]] = {}
    for scenario, row in grid.items():
        if variant not in row or baseline not in row:
            continue
        for repeat, old, new in _by_repeat(row[baseline], row[variant]):
            if not (old.valid and new.valid):
                left_out[_why_unusable(new if old.valid else old, searched)] += 1
                continue
            pairs.append((old.record, new.record))
            block = old.record.provenance.block
            if block is None or block != new.record.provenance.block:
                unpaired[scenario] += 1
            for name in names:
                found = _log_ratio(old, new, METRICS[name])
                if isinstance(found, float):
                    logs.setdefault(scenario, {}).setdefault(name, {})[repeat] = found
                elif name == primary.name:
                    left_out[found] += 1
            unlike.update(dict.fromkeys(_unlike_figures(old, new)))

    own = [by_metric[primary.name] for by_metric in logs.values() if primary.name in by_metric]
    repeated = [ratios for ratios in own if len(ratios) > 1]
    # A verdict that rested on a minority of the scenarios would pass for one on all.
    used = repeated if 2 * len(repeated) >= len(own) else own
    if lone := len(own) - len(used):
        left_out[_LONE] += lone
    spread = Spread.of(used) if used else None
    overall = judge(spread, primary.higher_is_better, rule.threshold) if spread else None
    undecided = overall is not None and overall.verdict == "inconclusive"
    return Comparison(
        variant,
        baseline,
        primary,
        rule.threshold,
        overall,
        repeats_needed(spread, rule.threshold) if spread and undecided else None,
        len(used),
        _judge_family(logs, rule.threshold),
        len(pairs),
        dict(unpaired),
        dict(left_out),
        (*unlike_workloads(pairs, searched), *unlike),
        differences(pairs, searched),
        not searched and primary.source in _FOLLOW_A_RATE and any(map(_is_paced, pairs)),
    )


def _is_paced(pair: Pair) -> bool:
    loads = (record.settings.get("load") or {} for record in pair)
    return all(load.get("rate") or load.get("replay") for load in loads)


def _judge_family(
    logs: dict[Scenario, dict[str, dict[int, float]]], threshold: float
) -> dict[Scenario, dict[str, Ratio]]:
    family = sum(len(ratios) > 1 for by_metric in logs.values() for ratios in by_metric.values())
    return {
        scenario: {
            name: judge(Spread.of([ratios]), METRICS[name].higher_is_better, threshold, family)
            for name, ratios in by_metric.items()
        }
        for scenario, by_metric in logs.items()
    }


def _by_repeat(old: Cell, new: Cell) -> Iterator[tuple[int, Point, Point]]:
    """Points of the same repeat got the same prompts."""
    olds, news = _numbered(old), _numbered(new)
    return ((repeat, olds[repeat], news[repeat]) for repeat in olds if repeat in news)


def _numbered(cell: Cell) -> dict[int, Point]:
    numbered = {point.entry.repeat: point for point in cell.points}
    # In a folder without a plan, points of one scenario may share a number.
    return numbered if len(numbered) == len(cell.points) else dict(enumerate(cell.points, 1))


def _why_unusable(point: Point, searched: str | None) -> str:
    if searched and point.entry.status == "missing":
        return f"a search of {point.entry.variant} has no answer"
    status = point.entry.status
    return f"a point of {point.entry.variant} {'failed' if status == 'failed' else f'is {status}'}"


def _log_ratio(old: Point, new: Point, metric: Metric) -> float | str:
    """The log ratio, or why there is none."""
    if _definition(old, metric) != _definition(new, metric):
        return f"the two define {metric.source} differently"
    if metric.name == "capacity" and old.at_limit and new.at_limit:
        return "both searches met the SLO at their `max`"
    before, after = old.values.get(metric.name, 0), new.values.get(metric.name, 0)
    if before > 0 and after > 0:
        return math.log(after / before)
    if before <= 0 and after <= 0:
        return _ABSENT_IN_BOTH
    return f"{(old if before <= 0 else new).entry.variant} has no {metric.name} above zero"


def _definition(point: Point, metric: Metric) -> str | None:
    return unlike_definitions(point.record).get(metric.source)


def _unlike_figures(old: Point, new: Point) -> Iterator[str]:
    before, after = unlike_definitions(old.record), unlike_definitions(new.record)
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            how = (after.get(name) or before[name]).rstrip(".")
            yield f"{name} is defined differently ({how}), so it is not compared"
    origins = origin_of(old.record), origin_of(new.record)
    if origins[0] != origins[1]:
        yield f"{origins[1]} figures stand against {origins[0]} ones"
