"""Turns a study's cells into the rows of each kind of chart. None: there is nothing to draw."""

from collections.abc import Sequence

import numpy as np

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.curves import LOAD_AXES, Curve, frontier
from infersweep.analysis.grid import Cell, Scenario, scenario_name, short_label
from infersweep.analysis.latencies import Latencies
from infersweep.analysis.metrics import LATENCIES, METRICS
from infersweep.analysis.verdict import Ratio
from infersweep.report.charts import specs
from infersweep.report.charts.drawing import Palette, Spec
from infersweep.report.wording import change, change_interval, figure, number, with_margin

_SHARES = [0, 1, 2.5, *range(5, 100, 5), 97.5, 99, 100]


def pareto(cells: Sequence[Cell], per_gpu: bool, palette: Palette) -> Spec | None:
    rate = "output_tokens_per_s_per_gpu" if per_gpu else "output_tokens_per_s"
    per = "GPU" if per_gpu else "server"
    rows: list[Spec] = [
        {
            "variant": cell.variant,
            "x": x,
            "y": y,
            "load": next((f"{v:g}" for k, v in cell.scenario if _is_load(k, v)), ""),
            "tip": f"{_where(cell)}: {number(y)} tokens/s per {per}, {number(x)} per user",
        }
        for cell in cells
        if (x := cell.mean("tokens_per_s_per_user")) and (y := cell.mean(rate))
    ]
    if len(rows) < 2:
        return None
    groups = [("own", [row for row in rows if row["variant"] == v]) for v in palette.variants]
    for flag, group in [*groups, ("best", rows)]:
        kept = frontier([(row["x"], row["y"]) for row in group])
        for index, row in enumerate(group):
            row[flag] = index in kept
    _thin_labels([row for row in rows if row["best"]])
    return specs.pareto(rows, "Speed per user (tokens/s)", f"Output per {per} (tokens/s)", palette)


def against_load(curves: Sequence[Curve], metric: str, palette: Palette) -> Spec | None:
    rows = [
        row | {"load": load, "knee": load == knee}
        for curve, knee in ((curve, curve.knee) for curve in curves)
        for load, cell in curve.cells.items()
        if (row := _estimate_row(cell, metric))
    ]
    if not rows:
        return None
    y = specs.value_axis(rows, METRICS[metric].title, log=not METRICS[metric].higher_is_better)
    return specs.against_load(rows, _load_title(curves[0]), y, palette)


def by_scenario(cells: Sequence[Cell], metric: str, palette: Palette) -> Spec | None:
    rows = [
        row | {"row": scenario_name(cell.scenario) if cell.scenario else cell.variant}
        for cell in cells
        if (row := _estimate_row(cell, metric))
    ]
    if not rows:
        return None
    return specs.by_row(rows, specs.value_axis(rows, METRICS[metric].title, log=False), palette)


def overall_changes(comparisons: Sequence[Comparison], palette: Palette) -> Spec | None:
    rows = [_change_row(c, c.overall, ()) | {"row": c.variant} for c in comparisons if c.overall]
    return _change_dots(rows, comparisons, palette)


def changes_by_scenario(
    comparisons: Sequence[Comparison], scenarios: Sequence[Scenario], palette: Palette
) -> Spec | None:
    rows = [
        _change_row(comparison, ratio, scenario) | {"row": scenario_name(scenario)}
        for scenario in scenarios
        for comparison in comparisons
        if (ratio := comparison.scenarios.get(scenario, {}).get(comparison.metric.name))
    ]
    return _change_dots(rows, comparisons, palette)


def changes_against_load(
    comparisons: Sequence[Comparison], curves: Sequence[Curve], palette: Palette
) -> Spec | None:
    rows = [
        _change_row(comparison, ratio, cell.scenario) | {"load": load}
        for comparison in comparisons
        for curve in curves
        if curve.variant == comparison.variant
        for load, cell in curve.cells.items()
        if (ratio := comparison.scenarios.get(cell.scenario, {}).get(comparison.metric.name))
    ]
    if not rows:
        return None
    y = _change_axis(rows, comparisons[0])
    return specs.against_load(rows, _load_title(curves[0]), y, palette, comparisons[0].threshold)


def heat_map(cells: Sequence[Cell], axes: Sequence[str], metric: str) -> Spec | None:
    rows = [
        row
        | {"x": str(labels[axes[0]]), "y": str(labels[axes[1]])}
        | {"text": figure(cell.mean(metric), metric)}
        for cell, labels in ((cell, dict(cell.scenario)) for cell in cells)
        if (row := _estimate_row(cell, metric))
    ]
    x, y = (
        {"title": _axis_title(axis), "sort": _ordered([dict(c.scenario)[axis] for c in cells])}
        for axis in axes
    )
    variants = list({row["variant"]: None for row in rows})
    return specs.heat_map(rows, x, y, METRICS[metric].title, variants) if len(rows) > 2 else None


def distribution(samples: dict[str, list[Latencies]], name: str, palette: Palette) -> Spec | None:
    rows: list[Spec] = []
    for variant, repeats in samples.items():
        values = np.concatenate([[], *(latencies.succeeded(name) for latencies in repeats)])
        if values.size:
            rows += [
                {"variant": variant, "share": share, "value": round(float(value), 4)}
                for share, value in zip(_SHARES, np.percentile(values, _SHARES), strict=True)
            ]
    title = f"{LATENCIES[name][0].upper()}{LATENCIES[name][1:]} (ms)"
    return specs.distribution(rows, title, palette) if rows else None


def _estimate_row(cell: Cell, metric: str) -> Spec | None:
    if not (estimate := cell.estimate(metric)):
        return None
    unit = METRICS[metric].unit
    scale, suffix = (100, "") if unit == "%" else (1, f" {unit}")
    return {
        "variant": cell.variant,
        "value": estimate.value * scale,
        "low": estimate.low and estimate.low * scale,
        "high": estimate.high and estimate.high * scale,
        "tip": f"{_where(cell)}: {with_margin(estimate, metric)}{suffix}",
    }


def _change_row(comparison: Comparison, ratio: Ratio, scenario: Scenario) -> Spec:
    ends = {"value": ratio.value, "low": ratio.low, "high": ratio.high}
    where = f", {scenario_name(scenario)}" if scenario else ""
    judged = f" ({change_interval(ratio)}), {ratio.verdict}" if ratio.verdict else ""
    return {
        "variant": comparison.variant,
        "tip": f"{comparison.variant}{where}: {change(ratio.value)}{judged}",
        **{key: None if end is None else (end - 1) * 100 for key, end in ends.items()},
    }


def _change_dots(
    rows: list[Spec], comparisons: Sequence[Comparison], palette: Palette
) -> Spec | None:
    if not rows:
        return None
    return specs.by_row(rows, _change_axis(rows, comparisons[0]), palette, comparisons[0].threshold)


def _change_axis(rows: list[Spec], comparison: Comparison) -> Spec:
    return specs.change_axis(rows, f"Change in {comparison.metric.label} (%)", comparison.threshold)


def _thin_labels(rows: list[Spec]) -> None:
    """Drops a label that would be printed over its neighbour's."""
    width, height = (max(row[key] for row in rows) for key in "xy")
    last = None
    for row in sorted(rows, key=lambda row: row["x"]):
        if last and row["x"] - last["x"] < width / 30 and last["y"] - row["y"] < height / 18:
            row["load"] = ""
        else:
            last = row


def _is_load(path: str, value: object) -> bool:
    return path in LOAD_AXES and isinstance(value, int | float)


def _where(cell: Cell) -> str:
    return f"{cell.variant}, {scenario_name(cell.scenario)}" if cell.scenario else cell.variant


def _load_title(curve: Curve) -> str:
    return _axis_title(curve.axis).capitalize()


def _axis_title(axis: str) -> str:
    if axis.endswith("_tokens"):
        return f"{short_label(axis).removesuffix('_tokens')} (tokens)"
    return short_label(axis) + (f" ({LOAD_AXES[axis]})" if axis in LOAD_AXES else "")


def _ordered(values: list[object]) -> list[str]:
    numbers = [value for value in values if isinstance(value, int | float)]
    return list(dict.fromkeys(map(str, sorted(numbers) if len(numbers) == len(values) else values)))
