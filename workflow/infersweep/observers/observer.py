"""What an observer is given, and where it writes down what it saw."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from infersweep.config.observe import Observe
from infersweep.launch.metric_names import MetricNames
from infersweep.launch.process import Allocation, Handle
from infersweep.model.findings import Finding, Problem
from infersweep.model.observations import Observations

Points = Sequence[tuple[float, float]]  # seconds into the window, and a value


@dataclass(frozen=True)
class WatchedLaunch:
    observe: Observe
    folder: Path
    handles: Sequence[Handle]
    metrics_urls: Mapping[str, str]
    metric_names: Sequence[MetricNames]  # of every engine
    allocation: Allocation
    api_key: str | None = field(default=None, repr=False)
    uses_gpus: bool = True
    gpu_count: int | None = None  # what the server's settings call for, on all nodes


class Window:
    """The time of the measured requests."""

    def __init__(self) -> None:
        self.opened = threading.Event()
        self.closed = threading.Event()
        self.start = self.end = math.nan
        self.abandoned = False  # the load broke off, so nobody waits for a last reading

    def open(self) -> None:
        self.start = time.monotonic()
        self.opened.set()

    def close(self, *, abandoned: bool) -> None:
        self.end = time.monotonic()
        self.abandoned = abandoned
        self.closed.set()
        self.opened.set()

    @property
    def duration_s(self) -> float:
        return self.end - self.start


class Notes:
    """Collects what the observers of one point saw. A figure that is None is left out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.observations = Observations()
        self.findings: list[Finding] = []
        self.series: list[dict[str, Any]] = []

    def headline(self, **figures: float | None) -> None:
        self.observations.headline |= _known(figures)

    def detail(self, observer: str, source: str, figures: Mapping[str, float | None]) -> None:
        if known := _known(figures):
            self.observations.details.setdefault(observer, {}).setdefault(source, {}).update(known)

    def plot(self, name: str, source: str, unit: str, points: Points) -> None:
        if points:
            times = [round(t_s, 3) for t_s, _ in points]
            values = [round(value, 4) for _, value in points]
            self.series.append(
                {"name": name, "source": source, "unit": unit, "t_s": times, "values": values}
            )

    def file(self, label: str, path: Path) -> None:
        self.observations.files[label] = path.relative_to(self.folder).as_posix()

    def missed(self, observer: str, why: str) -> None:
        earlier = self.observations.not_captured.get(observer)
        if not earlier or why not in earlier:
            self.observations.not_captured[observer] = f"{earlier}; {why}" if earlier else why

    def advise(self, message: str) -> None:
        self.findings.append(Problem.OBSERVATION.found(message))


class Observer:
    """An observer is made just before the window opens. Any of its methods may raise."""

    def __init__(self, subject: WatchedLaunch, window: Window) -> None:
        """Begins its work, without waiting for it."""
        self.subject = subject
        self.window = window

    def wait_until_ready(self) -> None:
        """Returns once the window may open."""

    def stop(self) -> None:
        """Called once the window has closed. Returns when nothing more is being recorded."""

    def report(self, notes: Notes) -> None:
        raise NotImplementedError


def mean_and_max(name: str, values: Sequence[float]) -> dict[str, float]:
    return {f"{name}_mean": fmean(values), f"{name}_max": max(values)} if values else {}


def _known(figures: Mapping[str, float | None]) -> dict[str, float]:
    return {
        name: round(float(value), 6)
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    }
