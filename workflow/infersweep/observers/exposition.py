"""Reads single metrics out of Prometheus text, and takes differences between two scrapes.

A scrape has hundreds of lines, of which a few matter. Searching for those is cheap enough to do
beside a measurement; parsing all of them, as prometheus_client does, is not.
"""

import math
import re
from dataclasses import dataclass
from functools import cache

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class CounterResetError(Exception):
    """A counter fell, so its process was restarted in between."""


@cache
def _lines_of(name: str) -> re.Pattern[str]:
    labels = r'\{((?:[^"}\n]|"(?:[^"\\\n]|\\.)*+")*+)\}'
    return re.compile(rf"\n{re.escape(name)}(?:{labels})?[ \t]+(\S+)")


class Scrape:
    def __init__(self, text: str) -> None:
        self._text = "\n" + text

    def largest_by(self, name: str, label: str) -> dict[str, float]:
        """For each value of the label, the largest of the metric's values."""
        largest: dict[str, float] = {}
        for written, value in self.values(name).items():
            key = dict(_LABEL.findall(written)).get(label, "")
            largest[key] = max(value, largest.get(key, value))
        return largest

    def values(self, name: str) -> dict[str, float]:
        """A metric's finite values, by their labels as written; empty if it is absent."""
        found = {labels: float(value) for labels, value in _lines_of(name).findall(self._text)}
        return {labels: value for labels, value in found.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Histogram:
    buckets: dict[float, float]  # upper bound -> observations up to it
    total: float

    @property
    def count(self) -> float:
        return self.buckets.get(math.inf, 0)

    def quantile(self, share: float) -> float | None:
        """The value is interpolated as in Prometheus, and is None above the last finite bound."""
        rank, lower, below = share * self.count, 0.0, 0.0
        for upper, up_to in sorted(self.buckets.items()):
            if up_to >= rank and up_to > below and upper != math.inf:
                return lower + (upper - lower) * (rank - below) / (up_to - below)
            lower, below = upper, up_to
        return None


@dataclass(frozen=True)
class ScrapeChange:
    """The difference between two scrapes."""

    before: Scrape
    after: Scrape

    def rise(self, name: str) -> float | None:
        """A counter's increase over all its labels; None if the server doesn't have it."""
        rises = self._rises(name)
        return sum(rises.values()) if rises else None

    def histograms(self, name: str, by: str = "") -> dict[str, Histogram]:
        """The histograms that observed anything, by the value of the label `by`, or under ""."""
        buckets: dict[str, dict[float, float]] = {}
        for written, rise in self._rises(f"{name}_bucket").items():
            labels = dict(_LABEL.findall(written))
            group, upper = buckets.setdefault(labels.get(by, ""), {}), float(labels["le"])
            group[upper] = group.get(upper, 0) + rise
        totals = dict.fromkeys(buckets, 0.0)
        for written, rise in self._rises(f"{name}_sum").items() if buckets else ():
            totals[dict(_LABEL.findall(written)).get(by, "")] += rise
        found = {key: Histogram(buckets[key], totals[key]) for key in buckets}
        return {key: histogram for key, histogram in found.items() if histogram.count}

    def _rises(self, name: str) -> dict[str, float]:
        after = self.after.values(name)
        before = self.before.values(name) if after else {}
        # A counter with labels appears only when it is first raised.
        rises = {labels: value - before.get(labels, 0) for labels, value in after.items()}
        if any(rise < 0 for rise in rises.values()):
            raise CounterResetError(f"{name} fell")
        return rises
