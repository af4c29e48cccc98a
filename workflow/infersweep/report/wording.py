"""Numbers and text as people read them."""

import math
import re
from collections.abc import Iterable

from infersweep.analysis.metrics import METRICS
from infersweep.analysis.verdict import Estimate

ABSENT = "N/A"
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def printable(text: str) -> str:
    """Without the control codes that would drive a terminal or break an SVG."""
    return text if text.isprintable() else _CONTROL.sub("", text)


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
    return f"{change(estimate.low)} to {change(estimate.high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], most: int = 6) -> str:
    items = list(words)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _margin(value: float, metric: str) -> str:
    return f"{value:.1%}" if METRICS[metric].unit == "%" else number(value if value > 5e-4 else 0)
