"""A point's course over time, in few enough numbers to lie in its page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from infersweep.analysis.grid import Point
from infersweep.model.arrays import Floats
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.observations import SERIES_FILE
from infersweep.model.samples import Samples

_MOST_STEPS = 60
_FEWEST_STEPS = 12
_REQUESTS_AT_ONCE = 20_000  # bounds the memory that a long run takes
_LATENCIES = ("ttft_ms", "tpot_ms", "e2e_ms")
_COLUMNS = ["sent_s", "first_token_s", "last_token_s", "ended_s", "output_tokens", "error"]


class Series(msgspec.Struct):
    """As SERIES_FILE holds it."""

    name: str
    source: str = ""
    unit: str = ""
    t_s: list[float] = []
    values: list[float | None] = []


class Plot(msgspec.Struct, omit_defaults=True):
    title: str
    lines: list[tuple[str, list[float], list[float]]] = []  # each with its name, times and values
    limit: float | None = None  # the SLO's
    withheld: str | None = None  # the finding's code, where it has no lines for that reason


def read_series(folder: Path) -> list[Series]:
    try:
        return msgspec.json.decode((folder / SERIES_FILE).read_bytes(), type=list[Series])
    except FileNotFoundError:
        return []


def timeline_of(point: Point, folder: Path, series: Sequence[Series]) -> dict[str, Any] | None:
    rows = Samples.read(folder, columns=_COLUMNS)
    plots = [*(_of_requests(point, rows) if rows else ()), *_of_observers(series)]
    judgement = point.entry.judgement
    window = (
        [round(at, 4) for at in judgement.window_s] if judgement and judgement.window_s else None
    )
    return {"plots": plots, "window": window} if plots else None


def _of_requests(point: Point, rows: Samples) -> Iterator[Plot]:
    sent, good = rows["sent_s"], rows.succeeded
    ended = np.fmax(np.fmax(rows["ended_s"], rows["last_token_s"]), sent)
    steps = min(max(len(sent) // 4, _FEWEST_STEPS), _MOST_STEPS)
    edges = np.linspace(np.nanmin(sent), np.nanmax(ended) + 1e-6, steps + 1)
    times = _short((edges[1:] + edges[:-1]) / 2, 5)
    title, rate = "Output throughput (tokens/s)", "output_tokens_per_s"
    if rate in point.values or STEADY + rate in point.values:
        # Where the times of tokens can't be trusted, a reply is spread over its whole life.
        began = sent if point.spoiling("tpot_ms") else np.fmin(rows["first_token_s"], ended)
        began = np.where(np.isnan(rows["first_token_s"]), sent, began)
        tokens = np.where(good, rows["output_tokens"], 0)
        until = np.fmin(rows["last_token_s"], ended)
        yield Plot(title, [("", times, _per_second(edges, began, until, tokens))])
    elif rate in point.withheld:
        yield Plot(title, withheld=point.withheld[rate].code)
    elif "requests_per_s" in point.values:
        done = _per_second(edges, sent, ended, good.astype(np.float64))
        yield Plot("Request throughput (requests/s)", [("", times, done)])
    yield Plot("Requests in flight", [("", times, _per_second(edges, sent, ended, ended - sent))])
    if not good.all():
        failures = np.histogram(ended[~good & np.isfinite(ended)], edges)[0] / np.diff(edges)
        yield Plot("Failures (requests/s)", [("", times, _short(failures))])
    limits = point.entry.slo.limits if point.entry.slo else {}
    order = np.argsort(sent, kind="stable")
    for name in _LATENCIES:
        metric = DISTRIBUTIONS[name]
        values = metric.values(rows)
        if not (kept := order[(good & np.isfinite(values))[order]]).size:
            continue
        if finding := point.spoiling(name):
            yield Plot(metric.title, withheld=finding.code)
            continue
        count = min(len(kept), steps)
        starts = np.arange(count + 1) * len(kept) // count
        sizes, starts = np.diff(starts), starts[:-1]
        at = _short(np.add.reduceat(sent[kept], starts) / sizes, 5)
        lines = [("mean", at, _short(np.add.reduceat(values[kept], starts) / sizes))]
        if count < len(kept):
            lines.append(("slowest", at, _short(np.maximum.reduceat(values[kept], starts))))
        limit = max((ms for figure, ms in limits.items() if figure.startswith(name)), default=None)
        yield Plot(f"{metric.title}, by when sent", lines, limit)


def _per_second(edges: Floats, began: Floats, ended: Floats, amounts: Floats) -> list[float]:
    """The rate in each step, with each amount spread evenly from its beginning to its end."""
    step, known = edges[1] - edges[0], np.isfinite(began + ended + amounts)
    began, ended, amounts = began[known], ended[known], amounts[known]
    spans = np.maximum(ended - began, 1e-7)
    totals = np.zeros(len(edges))
    for first in range(0, len(began), _REQUESTS_AT_ONCE):
        some = slice(first, first + _REQUESTS_AT_ONCE)
        totals += ((edges[:, None] - began[some]) / spans[some]).clip(0, 1) @ amounts[some]
    return _short(np.diff(totals) / step)


def _of_observers(series: Sequence[Series]) -> Iterator[Plot]:
    """One plot for each figure, with a line for each source. A step keeps its peak."""
    plots: dict[str, Plot] = {}
    for each in series:
        known = [(v, t) for t, v in zip(each.t_s, each.values, strict=False) if v is not None]
        size = -(-len(known) // _MOST_STEPS)
        if known:
            peaks = [max(known[start : start + size]) for start in range(0, len(known), size)]
            name = each.name.replace("_", " ").replace("gpu", "GPU").replace("kv ", "KV ")
            name = name.replace("cpu", "CPU")
            title = f"{name[:1].upper()}{name[1:]}" + f" ({each.unit})" * (
                each.unit not in ("", name)
            )
            line = (each.source, [t for _, t in peaks], [value for value, _ in peaks])
            plots.setdefault(title, Plot(title, [])).lines.append(line)
    return iter(plots.values())


def _short(values: Floats, digits: int = 4) -> list[float]:
    """Rounded to so many digits of the largest."""
    largest = float(np.abs(values).max(initial=0))
    decimals = digits - 1 - int(np.log10(largest)) if largest else 0
    rounded: list[float] = values.round(max(decimals, 0)).tolist()
    return rounded
