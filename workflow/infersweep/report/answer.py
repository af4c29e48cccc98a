"""The report's first words: which one, and at what load."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell, scenario_name, short_label
from infersweep.analysis.study import Study
from infersweep.model.metric import Metric, steady_name
from infersweep.model.metrics import METRICS
from infersweep.report.capacity_table import capacity_sentences, cost_sentences
from infersweep.report.doubts import (
    origin_notices,
    thin_percentiles,
    warnings_of,
    withheld_warnings,
)
from infersweep.report.history import history_sentences
from infersweep.report.sizing import sizing_sentences
from infersweep.report.trust_tables import steady_apart
from infersweep.report.tuning import tuning_sentences
from infersweep.report.verdict_words import breakage, repeats_advice, verdict_sentence
from infersweep.report.wording import with_unit
from infersweep.terminal import counted, listed

_MOST_SETTINGS = 3
_MUCH_BROKEN = 0.25  # the share of results from which the headline says so
_LONGEST_PLACE = 70  # in characters, for a headline


@dataclass(frozen=True)
class Answer:
    sentence: str
    details: list[str]
    warnings: list[str]  # what a reader must know before believing it
    origin_notices: list[str]


def answer_of(study: Study) -> Answer:
    if tuning := study.results.tuning:
        sentence, *details = tuning_sentences(tuning)
        details += sizing_sentences(study)
        return Answer(
            sentence,
            details,
            [*withheld_warnings(study), *thin_percentiles(study)],
            origin_notices(study.origins),
        )
    sentence, details = _verdicts(study.comparisons) or _best_figure(study)
    capacities = (each for each in capacity_sentences(study) if each != sentence)
    details += [*capacities, *cost_sentences(study), *sizing_sentences(study)]
    details += [*_by_load(study), *_drawbacks(study)]
    if len(study.trend.runs) > 1:
        details.insert(0, f"History: {history_sentences(study.trend)[0]}")
    broken, total = study.counts["invalid"] + study.counts["failed"], len(study.results.entries)
    if _MUCH_BROKEN * total <= broken < total:
        sentence = f"{broken:,} of {total:,} results are invalid or failed. {sentence}"
    return Answer(sentence, details, warnings_of(study), origin_notices(study.origins))


def _verdicts(comparisons: list[Comparison]) -> tuple[str, list[str]] | None:
    judged = {index: c.overall.value for index, c in enumerate(comparisons) if c.overall}
    if not judged and not any(c.gaps for c in comparisons):
        return None
    if not judged and all(len(gap.sides) == 2 for c in comparisons for gap in c.gaps.values()):
        return None  # no side has a figure, and `_why_no_figure` says why
    if len(comparisons) == 1:
        advice = repeats_advice(comparisons[0])
        return verdict_sentence(comparisons[0]), [f"{advice.capitalize()}."] * bool(advice)
    baseline, metric = comparisons[0].baseline, comparisons[0].metric
    sign = -metric.sign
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
    partial = [c for c in comparisons if c.is_partial]
    unjudged = [verdict_sentence(c) for c in partial[:_MOST_SETTINGS]]
    if rest := partial[_MOST_SETTINGS:]:
        unjudged.append(f"No verdict either: {listed(c.variant for c in rest)}.")
    if not tally:
        whole = [verdict_sentence(c) for c in ranked if not c.is_partial][:1]
        sentence, *details = *whole, *unjudged
        return sentence, details
    broken = [c.variant for c in partial if breakage(c).startswith(f"{c.variant} broke")]
    also = f" {listed(broken, 3)} broke." if broken else ""
    if not (better := groups[f"Better than {baseline}"]):
        sentence = f"No variant is shown to be better than {baseline} in {metric.label}.{also}"
        doubted = [verdict_sentence(c) for c in ranked if c.doubt][:_MOST_SETTINGS]
        return sentence, [" ".join(tally), *unjudged, *doubted]
    details = [" ".join(tally), *unjudged]
    if rivals := [c.variant for c in better[1:] if _overlap(c, better[0])]:
        details.append(f"{better[0].variant} leads, but its interval overlaps {listed(rivals)}.")
    return verdict_sentence(better[0]) + also, details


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
    loads = {capacity.load for capacity in study.capacities} if study.searched else set()
    if loads == {0}:
        return "No load tried meets the SLO."
    if loads and study.measured:
        failed = all(not search.record for search in study.results.searches)
        cause = "no search finished" if failed else "no load is known to meet it in every repeat"
        return f"The highest load within the SLO is unknown: {cause}."
    name = study.metric.name
    if codes := {
        p.withheld[name].code: None for p in study.measured if p.valid and name in p.withheld
    }:
        return f"The {study.metric.label} is withheld ({listed(codes)})."
    if name == "output_tokens_per_s" and "requests_per_s" in study.present:
        return f"No point has a value of {name}; set compare.metric to requests_per_s."
    if name.endswith("_per_gpu") and study.measured and not study.has_gpus:
        return f"No point has a value of {name}, since no GPU count is recorded."
    if any(point.valid for point in study.measured):
        return f"No point has a value of {study.metric.name}."
    if study.measured:
        return "Every measured point is invalid, so there is no answer."
    return "No point has a result." if study.counts["failed"] else "Nothing has been measured yet."


def _best_figure(study: Study) -> tuple[str, list[str]]:
    metric = study.metric
    if claim := _best(study, metric):
        return claim
    steady = steady_name(metric.name)
    sentence, details = (steady in METRICS and _best(study, METRICS[steady])) or ("", [])
    return f"{_why_no_figure(study)} {sentence}".strip(), details


def _best(study: Study, metric: Metric) -> tuple[str, list[str]] | None:
    cells = study.summarised
    if not (means := [(mean, c) for c in cells if (mean := c.mean(metric.name)) is not None]):
        return None
    best, cell = (max if metric.higher_is_better else min)(means, key=lambda pair: pair[0])
    where = f", at {scenario_name(cell.scenario)}" if len(study.compared) > 1 else ""
    whose = f" with {cell.variant}" if len(study.results.variants) > 1 else ""
    subject = f"best {metric.label}" if len(means) > 1 else metric.label
    within = " within the SLO" if study.searched and metric.name != "capacity" else ""
    is_bound = any(each.is_lower_bound and each.cell is cell for each in study.capacities)
    at_least = "at least " * bool(study.searched and is_bound and metric.name == "capacity")
    claim = f"The {subject}{within} is {at_least}{with_unit(best, metric, study.currency)}{whose}"
    details = []
    if (steady := steady_apart(cell, metric.name)) is not None:
        details.append(f"In steady state it is {with_unit(steady, metric, study.currency)}.")
    if cell.withheld(metric.name):
        details.append(
            f"That rests on {len(cell.values(metric.name))} of {len(cell.points)} repeats."
        )
    if cell.meets_slo is False:
        details.append("That point misses the SLO.")
    if len(where) > _LONGEST_PLACE:
        return f"{claim}.", [f"That is{where[1:]}.", *details]
    return f"{claim}{where}.", details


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
    all_worse = len(ratios) == len(cells) - 1 > 0 and all(
        ratio.verdict == "worse" for ratio in ratios.values()
    )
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
