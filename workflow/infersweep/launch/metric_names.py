"""The form in which an engine says what it calls the figures on its `/metrics`."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Gauge:
    metric: str
    # Over its labels, a share is averaged and the others are summed.
    unit: Literal["requests", "tasks", "share"] = "requests"
    scale: float = 1
    summed_over: str | None = None  # one label; series that differ in others only are copies


@dataclass(frozen=True)
class MetricNames:
    """Each table maps our name to the engine's."""

    prefix: str  # a scrape that holds this text is read with these names
    gauges: dict[str, Gauge] = field(default_factory=dict)
    counters: dict[str, str] = field(default_factory=dict)
    # Histograms, in seconds or, with `_ms`, milliseconds. `{stage}` stands for that label.
    stages: dict[str, str] = field(default_factory=dict)
    absent_until_raised: tuple[str, ...] = ()  # counters whose absence means 0
    relays: bool = False  # it passes another engine's metrics on, and those outrank its own
