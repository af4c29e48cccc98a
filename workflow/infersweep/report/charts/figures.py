"""Turns a study's cells into the rows of each kind of chart. None: there is nothing to draw."""

from collections.abc import Sequence

import numpy as np

from infersweep.analysis.comparison import Comparison
from infersweep.analysis.curves import LOAD_AXES, Curve, frontier, setting_of
from infersweep.analysis.grid import Cell, Scenario, scenario_name, short_label
from infersweep.analysis.verdict import Ratio
from infersweep.model.metrics import DISTRIBUTIONS, METRICS
from infersweep.model.samples import Samples
from infersweep.report.charts import specs
from infersweep.report.charts.drawing import COLOURS, Palette, Spec
from infersweep.report.wording import change, change_interval, figure, number, with_margin

_SHARES = [0, 1, 2.5, *range(5, 100, 5), 97.5, 99, 100]
_OTHERS = "all others"


def pareto(cells: Sequence[Cell], per_gpu: bool, palette: Palette) -> Spec | None:
    """Each server that was swept has a colour of its own, the best first."""
    rate = "output_tokens_per_s_per_gpu" if per_gpu else "output_tokens_per_s"
    per = "GPU" if per_gpu else "server"
    shared = set.intersection(*(set(cell.scenario) for cell in cells))

    def server(cell: Cell) -> str:
        own = tuple(label for label in setting_of(cell.scenario) if label not in shared)
        names = [cell.variant] * (len(palette.variants) > 1 or not own)
        return ", ".join([*names, *[scenario_name(own)] * bool(own)])

    rows: list[Spec] = [
        {
            "variant": server(cell),
            "x": x,
            "y": y,
            "misses": cell.meets_slo is False,
            "load": next((f"{v:g}" for k, v in cell.scenario if _is_load(k, v)), ""),
            "tip": f"{_where(cell)}: {number(y)} tokens/s per {per}, {number(x)} per user"
            + _slo_words(cell),
        }
        for cell in cells
        if (x := cell.mean("tokens_per_s_per_user")) and (y := cell.mean(rate))
    ]
    if len(rows) < 2:
        return None
    ranked = sorted(rows, key=lambda row: (row["misses"], -row["y"]))
    servers = list({row["variant"]: None for row in ranked})
    if set(servers) <= set(palette.variants):
        servers = list(palette.variants)
    elif len(servers) > len(COLOURS):
        servers = servers[: len(COLOURS) - 1]
        rows = [row if row["variant"] in servers else row | {"variant": _OTHERS} for row in rows]
    groups = [("own", [row for row in rows if row["variant"] == name]) for name in servers]
    for flag, group in [*groups, ("best", rows)]:
        kept = frontier([(row["x"], row["y"]) for row in group])
        for index, row in enumerate(group):
            row[flag] = index in kept
    servers += [_OTHERS] * any(row["variant"] == _OTHERS for row in rows)
    _thin_labels([row for row in rows if row["best"]], palette.width)
    tpot = _limit(cells, "tpot_ms.p50")
    speed = 1000 / tpot if tpot else _limit(cells, "tokens_per_s_per_user")
    titles = "Speed per user (tokens/s)", f"Output per {per} (tokens/s)"
    return specs.pareto(rows, *titles, Palette(servers, palette.width), speed)


def against_load(curves: Sequence[Curve], metric: str, title: str, palette: Palette) -> Spec | None:
    rows = [
        row | {"load": load, "knee": load == knee}
        for curve, knee in ((curve, curve.knee) for curve in curves)
        for load, cell in curve.cells.items()
        if (row := estimate_row(cell, metric))
    ]
    if not rows:
        return None
    limit = _limit([cell for curve in curves for cell in curve.cells.values()], metric)
    y = specs.value_axis(rows, title, log=not METRICS[metric].higher_is_better, limit=limit)
    return specs.against_load(rows, load_title(curves[0]), y, palette, limit=limit)


def by_scenario(cells: Sequence[Cell], metric: str, title: str, palette: Palette) -> Spec | None:
    rows = [
        row | {"row": scenario_name(cell.scenario) if cell.scenario else cell.variant}
        for cell in cells
        if (row := estimate_row(cell, metric))
    ]
    if not rows:
        return None
    limit = _limit(cells, metric)
    return specs.by_row(
        rows, specs.value_axis(rows, title, log=False, limit=limit), palette, limit=limit
    )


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
    return specs.against_load(rows, load_title(curves[0]), y, palette, comparisons[0].threshold)


def heat_maps(cells: Sequence[Cell], axes: Sequence[str], metric: str) -> dict[str, Spec]:
    """By variant. They share their axes and their colours."""
    rows: list[Spec] = [
        row
        | {"x": str(labels[axes[0]]), "y": str(labels[axes[1]])}
        | {"text": figure(cell.mean(metric), metric)}
        for cell, labels in ((cell, dict(cell.scenario)) for cell in cells)
        if (row := estimate_row(cell, metric))
    ]
    x, y = (
        {"title": _axis_title(axis), "sort": _ordered([dict(c.scenario)[axis] for c in cells])}
        for axis in axes
    )
    values = [row["value"] for row in rows]
    return {
        variant: specs.heat_map(
            [row for row in rows if row["variant"] == variant], x, y, METRICS[metric].title, values
        )
        for variant in {row["variant"]: None for row in rows if len(rows) > 2}
    }


def distribution(samples: dict[str, list[Samples]], name: str, palette: Palette) -> Spec | None:
    rows: list[Spec] = []
    metric = DISTRIBUTIONS[name]
    for variant, repeats in samples.items():
        values = np.concatenate([[], *(metric.values(each)[each.succeeded] for each in repeats)])
        values = values[~np.isnan(values)]
        if values.size:
            rows += [
                {"variant": variant, "share": share, "value": round(float(value), 4)}
                for share, value in zip(_SHARES, np.percentile(values, _SHARES), strict=True)
            ]
    return specs.distribution(rows, metric.title, palette) if rows else None


def estimate_row(cell: Cell, metric: str, *, with_slo: bool = True) -> Spec | None:
    if not (estimate := cell.estimate(metric)):
        return None
    unit, scale = METRICS[metric].unit, METRICS[metric].scale
    suffix = "" if unit == "%" else f" {unit}"
    return {
        "variant": cell.variant,
        "value": estimate.value * scale,
        "low": estimate.low and estimate.low * scale,
        "high": estimate.high and estimate.high * scale,
        "tip": f"{_where(cell)}: {with_margin(estimate, metric)}{suffix}"
        + _slo_words(cell) * with_slo,
        "misses": cell.meets_slo is False,
    }


def _slo_words(cell: Cell) -> str:
    if not any(point.slo for point in cell.points):
        return ""
    return {True: "; meets the SLO", False: "; misses the SLO", None: "; SLO unknown"}[
        cell.meets_slo
    ]


def _limit(cells: Sequence[Cell], metric: str) -> float | None:
    """The SLO's limit on this figure, as a chart shows it, if the cells share one."""
    slos = (cell.points[0].entry.slo for cell in cells if cell.valid)
    limits = {slo.limits.get(metric) if slo else None for slo in slos}
    limit = limits.pop() if len(limits) == 1 else None
    return limit and limit * (100 if METRICS[metric].unit == "%" else 1)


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


def _thin_labels(rows: list[Spec], pixels: int) -> None:
    """Drops a label that would be printed over its neighbour's."""
    width, height = (max(row[key] for row in rows) for key in "xy")
    last = None
    for row in sorted(rows, key=lambda row: row["x"]):
        if (
            last
            and row["x"] - last["x"] < width * 30 / pixels
            and last["y"] - row["y"] < height / 18
        ):
            row["load"] = ""
        else:
            last = row


def _is_load(path: str, value: object) -> bool:
    return path in LOAD_AXES and isinstance(value, int | float)


def _where(cell: Cell) -> str:
    return f"{cell.variant}, {scenario_name(cell.scenario)}" if cell.scenario else cell.variant


def load_title(curve: Curve) -> str:
    return _axis_title(curve.axis).capitalize()


def _axis_title(axis: str) -> str:
    if axis.endswith("_tokens"):
        return f"{short_label(axis).removesuffix('_tokens')} (tokens)"
    return short_label(axis) + (f" ({LOAD_AXES[axis]})" if axis in LOAD_AXES else "")


def _ordered(values: list[object]) -> list[str]:
    numbers = [value for value in values if isinstance(value, int | float)]
    return list(dict.fromkeys(map(str, sorted(numbers) if len(numbers) == len(values) else values)))
