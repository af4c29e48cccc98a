"""The classes of a mix side by side: against the load if it was swept, and otherwise as bars."""

from collections.abc import Sequence

from infersweep.analysis.curves import Curve
from infersweep.analysis.grid import Cell
from infersweep.model.metric import MIX
from infersweep.model.metrics import METRICS
from infersweep.report.charts import figures, specs
from infersweep.report.charts.drawing import COLOURS, Palette, Spec

CLASS_FIGURES = {
    "output_tokens_per_s": "Throughput",
    "ttft_ms.p99": "Time to the first token",
    "tpot_ms.p50": "Time per output token",
    "e2e_ms.p50": "Whole request",
}


def classes_against_load(curves: Sequence[Curve], metric: str) -> Spec | None:
    rows: list[Spec] = [
        row | {"load": load, "variant": f"{curve.variant}, {name}" if len(curves) > 1 else name}
        for curve in curves
        for load, cell in curve.cells.items()
        for name, row in _by_class(cell, metric).items()
    ]
    names = list({row["variant"]: None for row in rows})[: len(COLOURS)]
    if not (rows := [row for row in rows if row["variant"] in names]):
        return None
    y = specs.value_axis(rows, METRICS[metric].title, log=not METRICS[metric].higher_is_better)
    return specs.against_load(rows, figures.load_title(curves[0]), y, Palette(names))


def class_bars(cells: Sequence[Cell], metric: str, palette: Palette) -> Spec | None:
    rows = [row | {"row": name} for cell in cells for name, row in _by_class(cell, metric).items()]
    if not rows:
        return None
    return specs.by_row(rows, specs.value_axis(rows, METRICS[metric].title, log=False), palette)


def _by_class(cell: Cell, metric: str) -> dict[str, Spec]:
    rows = {}
    for name in {name: None for point in cell.valid for name in point.classes}:
        if row := figures.estimate_row(cell, f"{MIX}{name}.{metric}", with_slo=False):
            slos = [own.slo for point in cell.points if (own := point.classes.get(name))]
            misses = any(slo and slo.met is False for slo in slos)
            tip = f"{name} in {row['tip']}" + "; it misses its SLO" * misses
            rows[name] = row | {"misses": misses, "tip": tip}
    return rows
