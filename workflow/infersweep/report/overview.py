"""What the templates of one experiment are given."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from infersweep.analysis.slo import limits_of
from infersweep.analysis.study import Study
from infersweep.report import comparison_tables, point_tables
from infersweep.report.answer import answer_of
from infersweep.report.capacity_table import capacity_table
from infersweep.report.wording import listed

_ACCEPTANCE = "speculation_acceptance_rate"
_MOST_POINTS = 2000
# Few enough that comparison.md fits in a pull request's comment.
_MOST_ROWS = 150


def overview(study: Study, gate_failures: Sequence[str] | None) -> dict[str, Any]:
    results, comparisons = study.results, study.comparisons
    states = ("done", "invalid", "failed", "skipped", "missing")
    return {
        "name": results.name,
        "description": results.outline.description,
        "answer": answer_of(study),
        "counts": {state: study.counts[state] for state in states},
        "facts": _facts(study),
        "gate_failures": gate_failures,
        "verdicts": comparison_tables.verdicts_table(comparisons),
        "scenarios": comparison_tables.scenarios_table(comparisons, _MOST_ROWS),
        "differences": comparison_tables.differences_table(comparisons, _MOST_ROWS),
        "means": point_tables.means_table(study, _MOST_ROWS),
        "pivot": point_tables.pivot_table(study, _MOST_POINTS),
        "capacity": capacity_table(study, _MOST_ROWS),
        "accuracy": point_tables.accuracy_table(study, _MOST_ROWS),
        "problems": point_tables.problems_table(study, _MOST_ROWS),
        "points": point_tables.points_table(study, _MOST_POINTS),
        "study": study,
    }


def _facts(study: Study) -> dict[str, str]:
    """What was measured, on what, and by which limits and prices it is judged."""
    found: dict[str, dict[str, None]] = {}
    for point in study.measured:
        record, entry = point.record, point.entry
        server, provenance = record.settings.get("server") or {}, record.provenance
        limits = limits_of(entry.slo) if entry.slo else []
        unit = "GPU-hour" if provenance.gpu_count else "server-hour, as no GPU is recorded"
        facts = {
            "engine": " ".join(filter(None, [server.get("engine"), provenance.engine_version])),
            "model": server.get("model"),
            "hardware": record.settings.get("hardware"),
            "GPU": ", ".join(provenance.gpus or ()),
            "SLO": ", ".join(f"{name} {statistic} ≤ {ms:g}" for name, statistic, ms in limits),
            "price": entry.cost and f"{entry.cost.gpu_hour:g} per {unit}",
        }
        for key, value in facts.items():
            if value:
                found.setdefault(key, {})[str(value)] = None
    shown = {key: listed(values, 3) for key, values in found.items()}
    for variant in study.results.variants:
        points = [p for p in study.measured if p.valid and p.entry.variant == variant]
        if rates := [p.values[_ACCEPTANCE] for p in points if _ACCEPTANCE in p.values]:
            shown[f"speculation acceptance rate of {variant}"] = f"{fmean(rates):.1%}"
    return shown
