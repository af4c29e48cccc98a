"""The report's first words: which one, and at what load."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, scenario_name, short_label
from infersweep.analysis.metrics import METRICS, Metric
from infersweep.analysis.study import Study
from infersweep.analysis.verdict import MOST_REPEATS_ADVISED
from infersweep.report.doubts import origin_notices, warnings_of
from infersweep.report.wording import change, change_interval, counted, figure, listed

_MOST_SETTINGS = 3
_LONGEST_PLACE = 70  # in characters, for a headline


@dataclass(frozen=True)
class Answer:
    sentence: str
    details: list[str]
    warnings: list[str]  # what a reader must know before believing it
    origin_notices: list[str]


def answer_of(study: Study) -> Answer:
    sentence, details = _verdicts(study.comparisons) or _best_figure(study)
    details += [*_by_load(study), *_capacity(study), *_drawbacks(study)]
    return Answer(sentence, details, warnings_of(study), origin_notices(study.origins))


def verdict_sentence(comparison: Comparison) -> str:
    variant, baseline, overall = comparison.variant, comparison.baseline, comparison.overall
    if overall is None:
        return f"{variant} can't be compared with {baseline}."
    effect = f"{comparison.metric.label} {change(overall.value)}"
    if overall.verdict is None:
        return f"{variant} against {baseline}: {effect}, but one repeat gives no verdict."
    claim = {
        "better": f"{variant} is better than {baseline}",
        "worse": f"{variant} is worse than {baseline}",
        "same": f"{variant} is the same as {baseline}, within {comparison.threshold * 100:g}%",
        "inconclusive": f"{variant} against {baseline} is inconclusive",
    }[overall.verdict]
    claim += ", on unlike terms" * bool(comparison.unlike)
    claim += ", with pairs left out" * bool(comparison.lacks)
    return f"{claim}: {effect} (95% interval {change_interval(overall)})."


def repeats_advice(comparison: Comparison) -> str:
    if comparison.verdict != "inconclusive":
        return ""
    if comparison.repeats_needed:
        return f"about {comparison.repeats_needed} repeats would decide it"
    return f"too near the threshold or too noisy for {MOST_REPEATS_ADVISED} repeats to decide"


def _verdicts(comparisons: list[Comparison]) -> tuple[str, list[str]] | None:
    judged = {index: c.overall.value for index, c in enumerate(comparisons) if c.overall}
    if not judged:
        return None
    if len(comparisons) == 1:
        advice = repeats_advice(comparisons[0])
        return verdict_sentence(comparisons[0]), [f"{advice.capitalize()}."] * bool(advice)
    baseline, metric = comparisons[0].baseline, comparisons[0].metric
    sign = -1 if metric.higher_is_better else 1
    ranked = [comparisons[index] for index in sorted(judged, key=lambda i: sign * judged[i])]
    groups = {
        words: [c for c in ranked if c.verdict == verdict]
        for verdict, words in (
            ("better", f"Better than {baseline}"),
            ("same", "The same"),
            ("inconclusive", "Inconclusive"),
            ("worse", "Worse"),
        )
    }
    tally = [
        f"{words}: {listed(c.variant for c in group)}." for words, group in groups.items() if group
    ]
    if not tally:
        return verdict_sentence(ranked[0]), []
    if not (better := groups[f"Better than {baseline}"]):
        return f"No variant is shown to be better than {baseline} in {metric.label}.", [
            " ".join(tally)
        ]
    details = [" ".join(tally)]
    if rivals := [c.variant for c in better[1:] if _overlap(c, better[0])]:
        details.append(f"{better[0].variant} leads, but its interval overlaps {listed(rivals)}.")
    return verdict_sentence(better[0]), details


def _overlap(one: Comparison, other: Comparison) -> bool:
    first, second = one.overall, other.overall
    assert first and second and first.low and first.high and second.low and second.high
    return first.low <= second.high and second.low <= first.high


def _drawbacks(study: Study) -> Iterator[str]:
    """Where a variant that is not worse overall is worse all the same."""
    sentences = []
    for comparison in study.comparisons:
        rows = comparison.scenarios.values()
        worse = Counter(name for row in rows for name in row if row[name].verdict == "worse")
        if worse and comparison.verdict != "worse":
            where = (f"{METRICS[name].label} in {count:,}" for name, count in worse.items())
            total = counted(len(rows), "scenario")
            sentences.append(f"{comparison.variant} has a worse {listed(where)} of {total}.")
    yield from sentences[:_MOST_SETTINGS]
    if (more := len(sentences) - _MOST_SETTINGS) > 0:
        yield f"Drawbacks of {counted(more, 'more variant')} are in the table by scenario."


def _why_no_figure(study: Study) -> str:
    if study.searched and any(s.record and s.record.best is None for s in study.results.searches):
        return f"No {'valid probe' if study.counts['invalid'] else 'load tried'} meets the SLO."
    if any(point.valid for point in study.measured):
        return f"No point has a value of {study.metric.name}."
    if study.measured:
        return "Every measured point is invalid, so there is no answer."
    return "No point has a result." if study.counts["failed"] else "Nothing has been measured yet."


def _best_figure(study: Study) -> tuple[str, list[str]]:
    metric = study.metric
    cells = [cell for row in study.compared.values() for cell in row.values()]
    if not (means := [(mean, c) for c in cells if (mean := c.mean(metric.name)) is not None]):
        return _why_no_figure(study), []
    best, cell = (max if metric.higher_is_better else min)(means, key=lambda pair: pair[0])
    where = f", at {scenario_name(cell.scenario)}" if len(study.compared) > 1 else ""
    whose = f" with {cell.variant}" if len(study.results.variants) > 1 else ""
    subject = f"best {metric.label}" if len(means) > 1 else metric.label
    within = " within the SLO" if study.searched and metric.name != "capacity" else ""
    claim = f"The {subject}{within} is {_with_unit(best, metric)}{whose}"
    if len(where) > _LONGEST_PLACE:
        return f"{claim}.", [f"That is{where[1:]}."]
    return f"{claim}{where}.", []


def _with_unit(value: float, metric: Metric) -> str:
    return figure(value, metric.name) + ("" if metric.unit == "%" else f" {metric.unit}")


def _by_load(study: Study) -> Iterator[str]:
    """For a sweep of few curves: who leads at which load, and where more load stops paying."""
    settings: dict[object, list[Curve]] = {}
    for curve in study.curves:
        settings.setdefault((curve.axis, curve.setting), []).append(curve)
    if len(settings) > _MOST_SETTINGS or study.searched:
        return
    for curves in settings.values():
        axis = short_label(curves[0].axis)
        parts = list(_leaders(study, curves))
        if knees := _grouped({curve.variant: curve.knee for curve in curves}, axis):
            parts.append(f"Throughput flattens after {knees}.")
        if within := _grouped({c.variant: c.highest_within_slo for c in curves}, axis):
            parts.append(f"The highest load within the SLO is {within}.")
        if parts:
            where = f"With {scenario_name(curves[0].setting)}: " if curves[0].setting else ""
            yield where + " ".join(parts)


def _leaders(study: Study, curves: list[Curve]) -> Iterator[str]:
    loads = sorted({load for curve in curves for load in curve.cells})
    leaders = [_leader(study, [c.cells[load] for c in curves if load in c.cells]) for load in loads]
    for name, run in groupby(zip(leaders, loads, strict=True), key=lambda pair: pair[0]):
        span = [load for _, load in run]
        if name:
            at = f"{span[0]:g}" + (f" to {span[-1]:g}" if len(span) > 1 else "")
            yield f"{name} leads at {short_label(curves[0].axis)} {at}."


def _leader(study: Study, cells: list[Cell]) -> str | None:
    """Only a lead that the scenario's own verdicts bear out."""
    ratios = {
        comparison.variant: ratio
        for comparison in study.comparisons
        if (ratio := comparison.scenarios.get(cells[0].scenario, {}).get(study.metric.name))
    }
    if better := [name for name, ratio in ratios.items() if ratio.verdict == "better"]:
        best = max if study.metric.higher_is_better else min
        return best(better, key=lambda name: ratios[name].value)
    all_worse = ratios and all(ratio.verdict == "worse" for ratio in ratios.values())
    return study.results.baseline if all_worse else None


def _grouped(loads: dict[str, float | None], axis: str) -> str:
    names: dict[float, list[str]] = {}
    for variant, load in loads.items():
        if load is not None:
            names.setdefault(load, []).append(variant)
    if len(names) == 1 and None not in loads.values():
        return f"{axis} {next(iter(names)):g}"
    each = listed(f"{load:g} ({listed(names[load], 3)})" for load in sorted(names))
    return each and f"{axis} {each}"


def _capacity(study: Study) -> Iterator[str]:
    if not study.searched or len(study.compared) > _MOST_SETTINGS:
        return
    for scenario, row in study.compared.items():
        means = {name: cell.mean("capacity") for name, cell in row.items()}
        rounded = {name: mean and round(mean, 2) for name, mean in means.items()}
        if found := _grouped(rounded, short_label(study.searched)):
            where = f" with {scenario_name(scenario)}" if scenario else ""
            yield f"The highest load within the SLO{where} is {found}."
