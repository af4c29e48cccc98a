"""Numbers and text as people read them."""

import math

from infersweep.analysis.verdict import Estimate
from infersweep.model.metric import Metric
from infersweep.model.metrics import METRICS

ABSENT = "N/A"


def number(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return ABSENT
    if abs(value) >= 99.95 or isinstance(value, int) or not value:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 8)}f}"


def figure(value: float | None, metric: str) -> str:
    if value is not None and METRICS[metric].unit == "%":
        return f"{value:.1%}"
    return f"{value:.4g}" if value is not None and metric == "capacity" else number(value)


def with_unit(value: float, metric: Metric, currency: str) -> str:
    money = f" {currency}" * (metric.needs == "cost")
    return figure(value, metric.name) + money + ("" if metric.unit == "%" else f" {metric.unit}")


def with_margin(estimate: Estimate | None, metric: str) -> str:
    if estimate is None:
        return ABSENT
    margin = (
        "" if estimate.high is None else f" ± {_margin(estimate.high - estimate.value, metric)}"
    )
    return figure(estimate.value, metric) + margin


def change(ratio: float) -> str:
    if ratio >= 100:
        return "over 100×"
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio - 1:+.1%}".replace("-0.0%", "+0.0%")


def change_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ABSENT
    if is_too_wide(estimate):
        return "too wide to tell"
    return f"{change(estimate.low)} to {change(estimate.high)}"


def is_too_wide(ratio: Estimate) -> bool:
    """An interval from under half to over double tells a reader nothing."""
    return ratio.low is not None and ratio.high is not None and ratio.low < 0.5 and ratio.high > 2


def load_words(load: float, unit: str) -> str:
    noun, slash, per = unit.partition("/")
    return f"{load:g} {noun.removesuffix('s') if load == 1 else noun}{slash}{per}"


def _margin(value: float, metric: str) -> str:
    return f"{value:.1%}" if METRICS[metric].unit == "%" else number(value if value > 5e-4 else 0)
