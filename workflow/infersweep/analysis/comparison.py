"""Compares a variant with its baseline: one overall verdict, and a family of detailed ones."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean
from typing import Literal

from infersweep.analysis.differences import Difference, Pair, differences, unlike_workloads
from infersweep.analysis.grid import Grid, Point, Scenario
from infersweep.analysis.pairs import (
    BOTH_ZERO,
    FOLLOW_A_RATE,
    LONE,
    Gap,
    by_repeat,
    gpus_of,
    is_bound,
    lacking,
    log_ratio,
    unlike_figures,
    unusable,
)
from infersweep.analysis.verdict import Ratio, Spread, contradicts, judge, repeats_needed
from infersweep.config.judging import Compare
from infersweep.model.metric import Metric, steady_name
from infersweep.model.metrics import HEADLINE, METRICS

Doubt = Literal["steady", "uneven", "bounded"]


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
    missing_pairs: dict[str, int]  # those of them that were asked for, and could hide a regression
    gaps: dict[Scenario, Gap]  # the scenarios that lack most of their pairs
    withheld: dict[Scenario, set[str]]  # the metrics that some valid point has withheld
    unshared: int  # scenarios that the experiment gives to only one of the two
    gains: list[Scenario]  # where the primary metric is clearly better, the most first
    losses: list[Scenario]
    steady: Ratio | None  # the ratio of the steady figures, if it contradicts the whole runs'
    # Why it is inconclusive, where noise is not the cause: the steady figures disagree, scenarios
    # differ though their mean doesn't, or one side's search ended at its `max`.
    doubt: Doubt | None
    gpus: float | None  # the variant's over the baseline's, if they differ
    per_gpu: float | None  # the ratio of output per GPU, if they differ
    unlike: tuple[str, ...]  # why the two may not be doing the same work
    differences: tuple[Difference, ...]
    paced: bool  # in some pairs a schedule sets the primary metric, unless the server falls behind

    @property
    def verdict(self) -> str | None:
        return self.overall.verdict if self.overall else None

    @property
    def is_partial(self) -> bool:
        """It has no verdict because some scenario can't be compared."""
        return bool(self.gaps) and self.verdict is None


@dataclass
class _Logs:
    """One metric's log ratios in one scenario, by repeat."""

    whole: dict[int, float] = field(default_factory=dict)
    steady: dict[int, float] = field(default_factory=dict)  # where both points have a window


def compare(
    grid: Grid,
    variant: str,
    baseline: str,
    rule: Compare,
    searched: str | None = None,
    unmatched: Mapping[Scenario, Gap] | None = None,
) -> Comparison:
    """`unmatched` are scenarios outside the grid that the verdict would have to cover too."""
    primary, threshold = METRICS[rule.metric], rule.threshold
    names = dict.fromkeys([primary.name, *["capacity"] * bool(searched), *HEADLINE])
    lost = {scenario: [gap] for scenario, gap in (unmatched or {}).items()}
    used_points: list[tuple[Point, Point]] = []
    unpaired: Counter[Scenario] = Counter()
    logs: dict[Scenario, dict[str, _Logs]] = {}
    withheld: dict[Scenario, set[str]] = {}
    unshared = 0
    for scenario, row in grid.items():
        if variant not in row or baseline not in row:
            unshared += variant in row or baseline in row
            if baseline in row and any(point.record.imported for point in row[baseline].valid):
                lost[scenario] = [lacking(variant)]  # no experiment says that it was left out
            continue
        if not (repeats := list(by_repeat(row[baseline], row[variant]))):
            lost[scenario] = [lacking(variant)]
        for repeat, old, new in repeats:
            if gap := unusable(old, new):
                lost.setdefault(scenario, []).append(gap)
                continue
            used_points.append((old, new))
            if gone := old.withheld | new.withheld:
                withheld.setdefault(scenario, set()).update(gone.keys() & names)
            block = old.record.provenance.block
            if block is None or block != new.record.provenance.block:
                unpaired[scenario] += 1
            for name in names:
                found = log_ratio(old, new, METRICS[name])
                if isinstance(found, float):
                    own = logs.setdefault(scenario, {}).setdefault(name, _Logs())
                    own.whole[repeat] = found
                    before, after = (each.values.get(steady_name(name)) for each in (old, new))
                    if before and after:
                        own.steady[repeat] = math.log(after / before)
                elif name == primary.name:
                    lost.setdefault(scenario, []).append(found)

    having = {scenario: row[primary.name] for scenario, row in logs.items() if primary.name in row}
    repeated = {scenario: each for scenario, each in having.items() if len(each.whole) > 1}
    # A verdict that rested on a minority of the scenarios would pass for one on all.
    used = repeated if 2 * len(repeated) >= len(having) else having
    for scenario in having:
        if scenario not in used:
            lost.setdefault(scenario, []).append(LONE)
    gaps = _gaps(lost, used)
    scenarios = _judge_family(logs, threshold)
    for scenario in gaps.keys() & having.keys():
        scenarios[scenario] = {n: replace(r, verdict=None) for n, r in scenarios[scenario].items()}
    gains, losses = _apart(repeated, primary, threshold)
    bounded = any(is_bound(old, primary) != is_bound(new, primary) for old, new in used_points)
    overall = steady = needed = None
    doubt: Doubt | None = None
    if used:
        spread = Spread.of([each.whole for each in used.values()])
        overall = judge(spread, primary.higher_is_better, threshold)
        if overall.verdict == "inconclusive":
            needed = repeats_needed(spread, threshold)
        steady = _contradiction(overall, list(used.values()), primary, threshold)
        empty = [gap for scenario, gap in gaps.items() if scenario not in having]
        if not _stands(overall.verdict, [*gaps.values()], empty, (baseline, variant)):
            overall, steady, needed = replace(overall, verdict=None), None, None
        elif steady:
            doubt = "steady"
        elif overall.verdict in ("same", "inconclusive") and gains and losses:
            doubt = "uneven"
        elif overall.verdict == "same" and (gains or losses or bounded):
            doubt = "bounded" if bounded else "uneven"
        if doubt:
            overall, needed = replace(overall, verdict="inconclusive"), None
    pairs = [(old.record, new.record) for old, new in used_points]
    left_out = [gap for each in lost.values() for gap in each]
    unlike = dict.fromkeys(words for pair in used_points for words in unlike_figures(*pair))
    gpus, per_gpu = _gpu_ratios(used_points)
    return Comparison(
        variant=variant,
        baseline=baseline,
        metric=primary,
        threshold=threshold,
        overall=overall,
        repeats_needed=needed,
        scenario_count=len(used),
        scenarios=scenarios,
        pairs=len(pairs),
        unpaired=dict(unpaired),
        left_out=dict(Counter(gap.why for gap in left_out)),
        missing_pairs=dict(
            Counter(gap.why for gap in left_out if gap.kind != "unasked" and gap != BOTH_ZERO)
        ),
        gaps=gaps,
        withheld=withheld,
        unshared=unshared,
        gains=gains,
        losses=losses,
        steady=steady,
        doubt=doubt,
        gpus=gpus,
        per_gpu=per_gpu,
        unlike=(*unlike_workloads(pairs, searched), *unlike),
        differences=differences(pairs, searched),
        paced=not searched and primary.source in FOLLOW_A_RATE and any(map(_is_paced, pairs)),
    )


def _gaps(lost: dict[Scenario, list[Gap]], used: dict[Scenario, _Logs]) -> dict[Scenario, Gap]:
    """Two zeros are a tie. One lost repeat among several leaves enough of its scenario."""
    gaps = {}
    for scenario, each in lost.items():
        counts = Counter(gap for gap in each if gap != BOTH_ZERO)
        if counts and (scenario not in used or counts.total() > len(used[scenario].whole)):
            gaps[scenario] = counts.most_common(1)[0][0]
    return gaps


def _stands(verdict: str | None, gaps: list[Gap], empty: list[Gap], names: tuple[str, str]) -> bool:
    """Neither side wins, or draws, on the strength of the scenarios that it got through.

    `empty` are the gaps with no pair left. A few lost points must not hide a regression.
    """
    baseline, variant = names
    if verdict == "worse":
        return all(gap.sides != (baseline,) for gap in empty)
    if verdict == "better":
        return all(gap.kind == "zero" and variant not in gap.sides for gap in gaps)
    return not gaps


def _apart(
    scenarios: dict[Scenario, _Logs], metric: Metric, threshold: float
) -> tuple[list[Scenario], list[Scenario]]:
    """The gains and the losses: each is proven by itself, or is large in every repeat."""
    found = {}
    for scenario, logs in scenarios.items():
        ratio = judge(Spread.of([logs.whole]), metric.higher_is_better, threshold)
        if ratio.verdict in ("better", "worse") or _is_large(logs, threshold):
            found[scenario] = math.log(ratio.value) * metric.sign
    ranked = sorted(found, key=lambda scenario: -abs(found[scenario]))
    return [s for s in ranked if found[s] > 0], [s for s in ranked if found[s] < 0]


def _is_large(logs: _Logs, threshold: float) -> bool:
    ratios = [math.exp(log) for log in logs.whole.values()]
    return min(ratios) > 1 + 2 * threshold or max(ratios) < 1 - 2 * threshold


def _contradiction(
    whole: Ratio, scenarios: Sequence[_Logs], metric: Metric, threshold: float, family: int = 1
) -> Ratio | None:
    """A pair with no steady window counts by its whole runs."""
    if whole.verdict in (None, "inconclusive") or not any(logs.steady for logs in scenarios):
        return None
    spread = Spread.of([logs.whole | logs.steady for logs in scenarios])
    steady = judge(spread, metric.higher_is_better, threshold, family)
    return steady if contradicts(steady, whole, threshold) else None


def _gpu_ratios(pairs: Sequence[tuple[Point, Point]]) -> tuple[float | None, float | None]:
    counts, rates = [], []
    for old, new in pairs:
        if (had := gpus_of(old)) and (has := gpus_of(new)):
            counts.append(has / had)
            before, after = (point.values.get("output_tokens_per_s") for point in (old, new))
            rates += [after / has / (before / had)] if before and after else []
    if all(count == 1 for count in counts):
        return None, None
    return geometric_mean(counts), geometric_mean(rates) if rates else None


def _is_paced(pair: Pair) -> bool:
    return all(record.view.load.is_paced for record in pair)


def _judge_family(
    logs: dict[Scenario, dict[str, _Logs]], threshold: float
) -> dict[Scenario, dict[str, Ratio]]:
    family = sum(len(each.whole) > 1 for row in logs.values() for each in row.values())

    def judged(each: _Logs, metric: Metric) -> Ratio:
        ratio = judge(Spread.of([each.whole]), metric.higher_is_better, threshold, family)
        is_doubted = _contradiction(ratio, [each], metric, threshold, family)
        return replace(ratio, verdict="inconclusive") if is_doubted else ratio

    return {
        scenario: {name: judged(each, METRICS[name]) for name, each in row.items()}
        for scenario, row in logs.items()
    }
