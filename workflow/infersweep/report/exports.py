"""The files for programs: results.csv, comparison.json, and DVC's metrics and plots."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.grid import Cell, Point, Scenario, requests_needed, scenario_name
from infersweep.analysis.study import Study
from infersweep.analysis.verdict import Ratio
from infersweep.model.findings import Finding
from infersweep.model.metric import MIX, STEADY, split_class
from infersweep.model.metrics import HEADLINE, METRICS
from infersweep.model.withholding import in_brief
from infersweep.report.point_tables import cause_of
from infersweep.report.verdict_words import verdict_sentence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PLACE = ("experiment", "variant", "repeat")
_STATE = ("status", "origin", "simulated", "stale", "probe")
_COUNTS = ("attempted", "succeeded", "failed", "duration_s", "input_tokens", "output_tokens")
_TRACE = ("meets_slo", "gpus", "hardware", "engine", "engine_version", "model", "findings")
_ENDS = ("cause", "id", "folder")
_TRUST = ("too_few_requests", "withheld")
# The first format's results.csv began with these, and columns keep their order.
_FIRST = ("output_tokens_per_s", "total_tokens_per_s")
_STEADY = [name for name in METRICS if name.startswith(STEADY)]
_MEASURES = [
    name for name in dict.fromkeys([*_FIRST, *METRICS]) if name not in ("capacity", *_STEADY)
]
_TAILS = list(filter(requests_needed, _MEASURES))
_TRACKED = (
    *HEADLINE,
    "output_tokens_per_s_per_gpu",
    "tokens_per_s_per_user",
    "goodput_requests_per_s",
    "cost_per_million_output_tokens",
    "capacity",
)


def results_csv(study: Study) -> str:
    """One row for each point, measured or not. An empty cell was not measured, or is withheld."""
    ours = {*_PLACE, *_STATE, *_COUNTS, *_MEASURES, *_TRACE, *_ENDS, *_STEADY, *_TRUST}
    axes = {axis: f"sweep.{axis}" if axis in ours else axis for axis in study.axes}
    columns = [
        *_PLACE,
        *axes.values(),
        *_STATE,
        *_COUNTS,
        *_MEASURES,
        *_TRACE,
        *_ENDS,
        *_STEADY,
        *_TRUST,
        *_class_columns(study),
    ]
    rows = (
        {"experiment": study.results.name}
        | {axes[path]: value for path, value in point.scenario}
        | point_row(point)
        for point in study.points
    )
    return _csv(rows, columns)


def _class_columns(study: Study) -> list[str]:
    """For each class of a mix: its counts, its SLO's outcome, and the figures that it has."""
    columns = []
    for name in dict.fromkeys(name for point in study.points for name in point.classes):
        columns += [f"{MIX}{name}.{each}" for each in (*_COUNTS[:3], "meets_slo")]
        own = (f"{MIX}{name}.{figure}" for figure in METRICS)
        columns += [f for f in own if f in study.present or split_class(f)[1] in HEADLINE]
    return columns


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
            "withheld": "; ".join(f"{name}: {why}" for name, why in _withheld(cell, names).items()),
        }
        for axis, setting, load, cell in placed
        if cell.valid
    )
    columns = ["series", "variant", "scenario", "origin", "load_axis", "load", *titles.values()]
    return _csv(rows, [*columns, "withheld"])


def metrics_json(study: Study) -> str:
    """For `dvc metrics`: variant -> scenario -> figure."""
    tree: dict[str, dict[str, dict[str, Any]]] = {}
    names = dict.fromkeys([*_TRACKED, study.metric.name])
    for cell in study.summarised:
        if cell.valid:
            means = {name: _rounded(cell.mean(name)) for name in names}
            figures = {name: mean for name, mean in means.items() if mean is not None}
            reasons = {"withheld": gone} if (gone := _withheld(cell, names)) else {}
            place: dict[str, Any] = {"origin": _origin(cell), **figures, **reasons}
            tree.setdefault(cell.variant, {})[_key(cell.scenario)] = place
        elif invalid := [point for point in cell.points if point.entry.status == "invalid"]:
            faults = [fault for point in invalid for fault in point.record.validity.faults]
            place = {"withheld": {"all": _in_repeats(faults, len(invalid), cell)}}
            tree.setdefault(cell.variant, {})[_key(cell.scenario)] = place
    for capacity in study.capacities if study.searched else ():
        place = tree.setdefault(capacity.variant, {}).setdefault(_key(capacity.setting), {})
        told = {
            "origin": "+".join(sorted(study.origins)) or None,
            "capacity": capacity.load,
            "capacity_highest": capacity.highest,
            "capacity_repeats": capacity.told,
            "capacity_unsettled": capacity.unsettled,
        }
        place |= {
            key: value for key, value in told.items() if value is not None and key not in place
        }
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
            "threshold": results.options.compare.threshold,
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
        "sentence": verdict_sentence(comparison),
        "not_compared": [
            {"labels": dict(scenario), "why": gap.why} for scenario, gap in comparison.gaps.items()
        ],
        "doubt": comparison.doubt,
        "steady": ratio(comparison.steady) if comparison.steady else None,
        "gpu_ratio": _rounded(comparison.gpus),
        "per_gpu_ratio": _rounded(comparison.per_gpu),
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


def point_row(point: Point) -> dict[str, Any]:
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
        view = known.view
        row |= {
            "id": known.id,
            "simulated": known.simulated,
            "hardware": view.hardware,
            "engine": view.server.engine,
            "model": view.server.model,
            "engine_version": known.provenance.engine_version,
            "gpus": known.provenance.gpu_count,
            "folder": f"{'runs' if record else 'failed'}/{entry.name}",
        }
    if record:
        row |= {
            **{name: getattr(record.requests, name) for name in _COUNTS[:3]},
            **{name: getattr(record.metrics, name) for name in _COUNTS[3:]},
            **point.values,
            "origin": record.origin,
            "meets_slo": point.slo.met if point.slo else None,
            "findings": " ".join(dict.fromkeys(each.code for each in record.validity.findings)),
            "too_few_requests": " ".join(filter(point.too_few_requests, _TAILS)),
        }
        if faults := record.validity.faults:
            row["withheld"] = " ".join(in_brief(faults)) if point.valid else "all"
        if faults and point.valid:
            row["cause"] = " ".join(filter(None, [*map(str, faults), row["cause"]]))
    for name, own in point.classes.items():
        cells = {"attempted": own.attempted, "succeeded": own.succeeded}
        cells |= {"failed": own.attempted - own.succeeded}
        row |= {f"{MIX}{name}.{key}": count for key, count in cells.items()}
        row[f"{MIX}{name}.meets_slo"] = own.slo.met if own.slo else None
    return row


def _csv(rows: Iterable[dict[str, Any]], columns: list[str]) -> str:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    return table.getvalue()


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


def _withheld(cell: Cell, names: Iterable[str]) -> dict[str, str]:
    """By figure, the findings that withhold it, and in how many repeats."""
    if not any(point.withheld for point in cell.points):
        return {}
    return {
        name: _in_repeats(findings, len(findings), cell)
        for name in names
        if (findings := cell.withheld(name))
    }


def _in_repeats(findings: Iterable[Finding], repeats: int, cell: Cell) -> str:
    codes = " ".join(sorted({each.code for each in findings}))
    return f"{codes}, in {repeats} of {len(cell.points)} repeats"


def _origin(cell: Cell) -> str:
    return "+".join(sorted({point.record.origin for point in cell.valid}))


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def as_json(data: Any) -> str:
    return json.dumps(data, indent=1, allow_nan=False, ensure_ascii=False) + "\n"
