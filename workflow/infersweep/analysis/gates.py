"""What makes a run exit with 3. Cheap to import: planning checks the settings through it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from infersweep.analysis.metrics import METRICS
from infersweep.config.experiment import Outline
from infersweep.config.judging import AccuracyGate, Gate
from infersweep.config.mistakes import did_you_mean
from infersweep.errors import SettingError
from infersweep.store.results import Results

if TYPE_CHECKING:
    from infersweep.analysis.comparison import Comparison
    from infersweep.analysis.study import Study


def check_judging(outline: Outline) -> None:
    metric = outline.compare.metric
    check_metric(metric, "compare.metric")
    if metric == "capacity" and not outline.search:
        raise SettingError("compare.metric", "`capacity` is what a `search` finds; add one")
    if not outline.gate or not (accuracy := outline.gate.accuracy):
        return
    if accuracy.min is None and accuracy.max_drop is None:
        raise SettingError("gate.accuracy", "give `min`, `max_drop` or both")
    if accuracy.max_drop is not None and len(outline.variants) < 2:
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
    if not (gate := results.outline.gate):
        return []
    from infersweep.analysis.study import Study

    study, reasons = Study.of(results), list[str]()
    if gate.fail_on and len(results.variants) > 1:
        for comparison in study.comparisons:
            reasons += comparison_failures(comparison, gate)
    elif gate.fail_on and not gate.accuracy:
        reasons += _incomplete(study)
    if gate.accuracy:
        reasons += _accuracy_failures(study, gate.accuracy)
    return reasons


def comparison_failures(comparison: "Comparison", gate: Gate) -> Iterator[str]:
    """One repeat gives no verdict, which counts as `inconclusive`."""
    variant, baseline, metric = comparison.variant, comparison.baseline, comparison.metric.name
    if (overall := comparison.overall) and (overall.verdict or "inconclusive") in gate.fail_on:
        state = f"is {overall.verdict}" if overall.verdict else "has no verdict from one repeat"
        yield f"{variant} {state} against {baseline}: {metric} {overall.value - 1:+.1%}"
    for why, count in comparison.lacks.items():
        pairs = "1 pair" if count == 1 else f"{count:,} pairs"
        yield f"{variant} against {baseline} lacks {pairs} that the gate needs: {why}"
    if not overall and not comparison.lacks:
        yield f"{variant} and {baseline} share no scenario with a value of {metric}"


def is_blind(comparison: "Comparison", gate: Gate) -> bool:
    """Whether the gate lets it pass however large the change is, for want of a second repeat."""
    unjudged = comparison.overall is not None and comparison.verdict is None
    return unjudged and bool(gate.fail_on) and "inconclusive" not in gate.fail_on


def _incomplete(study: "Study") -> Iterator[str]:
    points = [p for row in study.compared.values() for cell in row.values() for p in cell.points]
    if unusable := sum(not point.valid for point in points):
        yield f"{unusable:,} of the {len(points):,} results are invalid or absent"


def _accuracy_failures(study: "Study", limits: AccuracyGate) -> Iterator[str]:
    from infersweep.analysis.grid import scenario_name

    results = study.results
    if not results.accuracy:
        yield "gate.accuracy has no scores to judge; add an `accuracy` section"
    for entry in results.accuracy:
        if not entry.record or not entry.record.scores:
            yield f"{entry.variant} has no accuracy score ({entry.status})"
    for score in study.scores:
        where = f" ({scenario_name(score.scenario)})" if score.scenario else ""
        scored = f"{score.variant}{where} scores {score.value:.4g} on {score.task}"
        if limits.min is not None and score.value < limits.min:
            yield f"{scored}, below the floor of {limits.min:g}"
        if limits.max_drop is None or score.variant == results.baseline:
            continue
        if score.drop is None:
            yield f"{scored}, but {results.baseline} has no score to set against it"
        elif score.drop > limits.max_drop:
            yield f"{scored}, {score.drop:.4g} below {results.baseline} (limit {limits.max_drop:g})"
