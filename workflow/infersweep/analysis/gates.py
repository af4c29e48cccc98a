"""What makes a run exit with 3. Cheap to import: planning checks the settings through it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from infersweep.config.experiment import ExperimentSettings
from infersweep.config.judging import AccuracyGate, Gate
from infersweep.config.mistakes import did_you_mean
from infersweep.errors import SettingError
from infersweep.model.metrics import METRICS
from infersweep.store.results import Results

if TYPE_CHECKING:
    from infersweep.analysis.comparison import Comparison
    from infersweep.analysis.study import Study


def check_judging(options: ExperimentSettings) -> None:
    metric = options.compare.metric
    check_metric(metric, "compare.metric")
    if options.tune and options.tune.metric:
        check_metric(options.tune.metric, "tune.metric")
    if metric == "capacity" and not options.search:
        raise SettingError("compare.metric", "`capacity` is what a `search` finds; add one")
    if not options.gate or not (accuracy := options.gate.accuracy):
        return
    if accuracy.min is None and accuracy.max_drop is None:
        raise SettingError("gate.accuracy", "give `min`, `max_drop` or both")
    if accuracy.max_drop is not None and len(options.variants) < 2:
        raise SettingError(
            "gate.accuracy.max_drop", "a drop needs a second variant; for a floor, use `min`"
        )


def check_metric(metric: str, key: str) -> None:
    if metric in METRICS:
        return
    if f"{metric}.p50" in METRICS:
        raise SettingError(key, f"add a statistic, as in {metric}.p50 or {metric}.p99")
    hint = did_you_mean(metric, METRICS) or "; try output_tokens_per_s or ttft_ms.p50"
    raise SettingError(key, f"no metric {metric!r}{hint}")


def failed_gates(results: Results) -> list[str]:
    """One sentence for each reason that the gate fails; none if it passes, or there is no gate."""
    if not (gate := results.options.gate):
        return []
    from infersweep.analysis.study import Study

    study, reasons = Study.of(results), list[str]()
    if (gate.fail_on or gate.any_scenario) and len(results.variants) > 1:
        for comparison in study.comparisons:
            reasons += comparison_failures(comparison, gate)
    elif gate.fail_on and not gate.accuracy and not gate.history:
        reasons += _incomplete(study)
    if gate.history:
        from infersweep.analysis.history import history_failures

        reasons += history_failures(study.trend)
    if gate.accuracy:
        reasons += _accuracy_failures(study, gate.accuracy)
    return reasons


def comparison_failures(comparison: "Comparison", gate: Gate) -> Iterator[str]:
    """No verdict counts as `inconclusive`."""
    from infersweep.analysis.grid import scenario_name

    variant, baseline, metric = comparison.variant, comparison.baseline, comparison.metric.name
    if (overall := comparison.overall) and (overall.verdict or "inconclusive") in gate.fail_on:
        state = f"is {overall.verdict}" if overall.verdict else "has no verdict from one repeat"
        if comparison.is_partial:
            why = next(iter(comparison.gaps.values())).why
            yield f"{variant} has no verdict against {baseline}, since in some scenario {why}"
        else:
            yield f"{variant} {state} against {baseline}: {metric} {overall.value - 1:+.1%}"
    for scenario, ratios in comparison.scenarios.items() if gate.any_scenario else ():
        if (ratio := ratios.get(metric)) and ratio.verdict == "worse":
            where = f"{baseline} at {scenario_name(scenario)}"
            yield f"{variant} is worse against {where}: {metric} {ratio.value - 1:+.1%}"
    for why, count in comparison.missing_pairs.items():
        pairs = "1 pair" if count == 1 else f"{count:,} pairs"
        yield f"{variant} against {baseline} lacks {pairs} that the gate needs: {why}"
    if not overall and not comparison.missing_pairs:
        yield f"{variant} and {baseline} share no scenario with a value of {metric}"


def is_blind(comparison: "Comparison", gate: Gate) -> bool:
    """Whether the gate lets it pass however large the change is, for want of a second repeat."""
    unjudged = comparison.overall is not None and comparison.overall.repeats < 2
    return (
        unjudged and bool(gate.fail_on or gate.any_scenario) and "inconclusive" not in gate.fail_on
    )


def _incomplete(study: "Study") -> Iterator[str]:
    points = [p for row in study.compared.values() for cell in row.values() for p in cell.points]
    if unusable := sum(not point.valid for point in points):
        yield f"{unusable:,} of the {len(points):,} results are invalid or absent"
    metric = study.metric.name
    if codes := [p.withheld[metric].code for p in points if p.valid and metric in p.withheld]:
        yield f"{metric} is withheld in {len(codes):,} of the {len(points):,} results ({codes[0]})"
    if unsettled := sum(bool(p.valid and p.search and p.search.unsettled) for p in points):
        yield f"{unsettled:,} of the {len(points):,} searches are unsettled"


def _accuracy_failures(study: "Study", limits: AccuracyGate) -> Iterator[str]:
    from infersweep.analysis.grid import scenario_name, scenario_of

    results = study.results
    if not results.accuracy:
        yield "gate.accuracy has no scores to judge; add an `accuracy` section"
    for entry in results.accuracy:
        if not entry.record or not entry.record.scores:
            yield f"{entry.variant} has no accuracy score ({entry.status})"
    tasks = {(s.scenario, s.task) for s in study.scores if s.variant == results.baseline}
    for entry in results.accuracy if limits.max_drop is not None else ():
        scenario, scores = scenario_of(entry.labels), entry.record.scores if entry.record else {}
        for place, task in sorted(tasks, key=str) if scores else ():
            if place == scenario and task not in scores:
                yield f"{entry.variant} has no score on {task}, which {results.baseline} has"
    for score in study.scores:
        where = f" ({scenario_name(score.scenario)})" if score.scenario else ""
        scored = f"{score.variant}{where} scores {score.value:.4g} on {score.task}"
        if not math.isfinite(score.value):
            yield f"{scored}, which is no score"
        if limits.min is not None and score.value < limits.min:
            yield f"{scored}, below the floor of {limits.min:g}"
        if limits.max_drop is None or score.variant == results.baseline:
            continue
        if score.drop is None:
            yield f"{scored}, but {results.baseline} has no score to set against it"
        elif score.drop > limits.max_drop:
            yield f"{scored}, {score.drop:.4g} below {results.baseline} (limit {limits.max_drop:g})"
