"""The files for programs: results.csv, comparison.json, and DVC's metrics and plots."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.grid import Cell, Point, Scenario, scenario_name
from infersweep.analysis.metrics import HEADLINE, METRICS, origin_of
from infersweep.analysis.study import Study
from infersweep.analysis.verdict import Ratio
from infersweep.report.point_tables import cause_of

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PLACE = ("experiment", "variant", "repeat")
_STATE = ("status", "origin", "simulated", "stale", "probe")
_COUNTS = ("attempted", "succeeded", "failed", "duration_s", "input_tokens", "output_tokens")
_TRACE = ("meets_slo", "gpus", "hardware", "engine", "engine_version", "model", "findings")
_ENDS = ("cause", "id", "folder")
_MEASURES = [name for name in METRICS if name != "capacity"]
_TRACKED = (
    *HEADLINE,
    "output_tokens_per_s_per_gpu",
    "tokens_per_s_per_user",
    "goodput_requests_per_s",
    "cost_per_million_output_tokens",
    "capacity",
)


def results_csv(study: Study) -> str:
    """One row for each point, measured or not. An empty cell was not measured."""
    ours = {*_PLACE, *_STATE, *_COUNTS, *_MEASURES, *_TRACE, *_ENDS}
    axes = {axis: f"sweep.{axis}" if axis in ours else axis for axis in study.axes}
    columns = [*_PLACE, *axes.values(), *_STATE, *_COUNTS, *_MEASURES, *_TRACE, *_ENDS]
    rows = (
        {"experiment": study.results.name}
        | {axes[path]: value for path, value in point.scenario}
        | _point_row(point)
        for point in study.points
    )
    return _csv(rows, columns)


def curves_csv(study: Study) -> str:
    """For `dvc plots`: means over repeats. Without a load axis, `load` counts the scenarios."""
    placed = [
        (curve.axis, curve.setting, load, cell)
        for curve in study.curves
        for load, cell in curve.cells.items()
    ] or [
        ("scenario", (), index, cell)
        for index, cells in enumerate(study.grid.values(), 1)
        for cell in cells.values()
    ]
    names = [name for name in dict.fromkeys([*_TRACKED, study.metric.name]) if name != "capacity"]
    # Vega, which draws DVC's plots, reads a dot in a field's name as a path.
    titles = {name: name.replace(".", "_") for name in names}
    rows = (
        {
            "series": f"{cell.variant}, {scenario_name(setting)}" if setting else cell.variant,
            "variant": cell.variant,
            "scenario": scenario_name(cell.scenario),
            "origin": _origin(cell),
            "load_axis": axis,
            "load": load,
            **{titles[name]: _rounded(cell.mean(name)) for name in names},
        }
        for axis, setting, load, cell in placed
        if cell.valid
    )
    columns = ["series", "variant", "scenario", "origin", "load_axis", "load", *titles.values()]
    return _csv(rows, columns)


def metrics_json(study: Study) -> str:
    """For `dvc metrics`: variant -> scenario -> figure."""
    tree: dict[str, dict[str, dict[str, Any]]] = {}
    names = dict.fromkeys([*_TRACKED, study.metric.name])
    for scenario, cells in study.compared.items():
        for variant, cell in cells.items():
            if cell.valid:
                means = {name: _rounded(cell.mean(name)) for name in names}
                figures = {name: mean for name, mean in means.items() if mean is not None}
                tree.setdefault(variant, {})[_key(scenario)] = {"origin": _origin(cell), **figures}
    for score in study.scores:
        place = tree.setdefault(score.variant, {}).setdefault(_key(score.scenario), {})
        place.setdefault("accuracy", {})[score.task] = score.value
    return as_json(tree)


def comparison_json(study: Study, gate_failures: Sequence[str] | None) -> str:
    """`gate_failures` is None where there is no gate."""
    results = study.results
    gate = {"passed": not gate_failures, "failures": gate_failures}
    return as_json(
        {
            "experiment": results.name,
            "baseline": results.baseline,
            "metric": study.metric.name,
            "threshold": results.outline.compare.threshold,
            "simulated": "simulated" in study.origins,
            "imported": "imported" in study.origins,
            "verdicts": {c.variant: c.verdict for c in study.comparisons},
            "gate": None if gate_failures is None else gate,
            "comparisons": {c.variant: comparison_data(c) for c in study.comparisons},
        }
    )


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    def ratio(judged: Ratio) -> dict[str, Any]:
        return {
            "ratio": _rounded(judged.value),
            "low": _rounded(judged.low),
            "high": _rounded(judged.high),
            "repeats": judged.repeats,
            "verdict": judged.verdict,
        }

    return {
        "overall": ratio(comparison.overall) if comparison.overall else None,
        "repeats_needed": comparison.repeats_needed,
        "pairs": comparison.pairs,
        "unpaired": sum(comparison.unpaired.values()),
        "left_out": comparison.left_out,
        "unlike": comparison.unlike,
        "paced": comparison.paced,
        "differences": [asdict(difference) for difference in comparison.differences],
        "scenarios": [
            {
                "labels": dict(scenario),
                "paired": scenario not in comparison.unpaired,
                "metrics": {name: ratio(judged) for name, judged in ratios.items()},
            }
            for scenario, ratios in comparison.scenarios.items()
        ],
    }


def _point_row(point: Point) -> dict[str, Any]:
    entry, record = point.entry, point.entry.record
    row: dict[str, Any] = {
        "variant": entry.variant,
        "repeat": entry.repeat,
        "status": entry.status,
        "stale": bool(entry.stale),
        "probe": entry.is_probe,
        "cause": cause_of(entry),
    }
    if known := record or entry.failure:
        server = known.settings.get("server") or {}
        row |= {
            "id": known.id,
            "simulated": known.simulated,
            "hardware": known.settings.get("hardware"),
            "engine": server.get("engine"),
            "model": server.get("model"),
            "engine_version": known.provenance.engine_version,
            "gpus": known.provenance.gpu_count,
            "folder": f"{'runs' if record else 'failed'}/{entry.name}",
        }
    if record:
        row |= {
            **{name: getattr(record.requests, name) for name in _COUNTS[:3]},
            **{name: getattr(record.metrics, name) for name in _COUNTS[3:]},
            **point.values,
            "origin": origin_of(record),
            "meets_slo": point.slo.met if point.slo else None,
            "findings": " ".join(finding.code for finding in record.validity.findings),
        }
    return row


def _csv(rows: Iterable[dict[str, Any]], columns: list[str]) -> str:
    import pandas as pd  # a run with nothing to render never needs it

    cells = [[_as_text(row.get(column)) for column in columns] for row in rows]
    # As objects, so that a column with gaps keeps its whole numbers whole.
    frame = pd.DataFrame(cells, columns=[_as_text(name) for name in columns], dtype=object)
    return frame.to_csv(index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    risky = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    return ("'" * risky + value).replace("\r", " ")


def _key(scenario: Scenario) -> str:
    """The same whatever the order of the axes."""
    ordered = sorted(scenario, key=lambda label: label[0])
    return ",".join(f"{path}={value}" for path, value in ordered) or "all"


def _origin(cell: Cell) -> str:
    return "+".join(sorted({origin_of(point.record) for point in cell.valid}))


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def as_json(data: Any) -> str:
    return json.dumps(data, indent=1, allow_nan=False, ensure_ascii=False) + "\n"
