"""Runs a point's observers round its measured window."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infersweep.disk import write_atomically
from infersweep.model.findings import Finding, Problem
from infersweep.model.observations import SERIES_FILE, Observations
from infersweep.observers.gpu import GpuObserver
from infersweep.observers.metrics import MetricsObserver
from infersweep.observers.observer import Notes, Observer, WatchedLaunch, Window
from infersweep.observers.processes import ProcessObserver
from infersweep.observers.profilers import PROFILERS
from infersweep.secrecy import known_secrets, scrub

# Each is switched by the key of `observe` that has its name.
OBSERVERS: dict[str, type[Observer]] = {
    "metrics": MetricsObserver,
    "processes": ProcessObserver,
    "gpu": GpuObserver,
}


class Watch:
    """One point's observers. None of their failures reaches the caller."""

    def __init__(self, subject: WatchedLaunch) -> None:
        self._subject, observe = subject, subject.observe
        self._wanted = {name: kind for name, kind in OBSERVERS.items() if getattr(observe, name)}
        if not subject.uses_gpus:
            self._wanted.pop("gpu", None)
        self._wanted |= {profiler.kind: PROFILERS[profiler.kind] for profiler in observe.profilers}
        self._running: dict[str, Observer] = {}
        self._notes = Notes(subject.folder)
        self._entered = False

    @contextmanager
    def window(self) -> Iterator[None]:
        """The context of the measured requests. If it is entered again, the last time counts."""
        self._running, self._notes, self._entered = {}, Notes(self._subject.folder), True
        window, finished = Window(), False
        try:
            for name, kind in self._wanted.items():
                with self._noting_failure(name):
                    self._running[name] = kind(self._subject, window)
            self._for_each(lambda observer: observer.wait_until_ready())
            window.open()
            yield
            finished = True
        finally:
            window.close(abandoned=not finished)
            self._for_each(lambda observer: observer.stop())

    def finish(self) -> tuple[Observations, list[Finding]]:
        """Summarises, and writes the time series. Call it once."""
        notes = self._notes
        if not self._entered:
            for name in self._wanted:
                notes.missed(name, "the measured requests never began")
        self._for_each(lambda observer: observer.report(notes))
        with self._noting_failure("series"):
            series = json.dumps(notes.series, separators=(",", ":"), allow_nan=False)
            write_atomically(notes.folder / SERIES_FILE, series, durable=False)
        if kinds := ", ".join(profiler.kind for profiler in self._subject.observe.profilers):
            cause = f"The server ran under a profiler ({kinds}), which slows it."
            notes.findings.append(Problem.PROFILED.found(cause))
        if not_captured := notes.observations.not_captured:
            secrets = known_secrets({"api_key": self._subject.api_key})
            not_captured |= {name: scrub(why, secrets) for name, why in not_captured.items()}
        return notes.observations, notes.findings

    def _for_each(self, step: Callable[[Observer], None]) -> None:
        for name, observer in self._running.items():
            with self._noting_failure(name):
                step(observer)

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._notes.missed(name, f"{type(error).__name__}: {error}")
