"""An experiment's results, gathered for analysis."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from infersweep.config.experiment import Outline
from infersweep.config.judging import Cost, Slo
from infersweep.store.folder import ExperimentFolder
from infersweep.store.record import AccuracyRecord, FailureRecord, PointRecord, SearchRecord

Status = Literal["done", "invalid", "failed", "skipped", "missing"]


@dataclass(frozen=True)
class Entry:
    """A target, measured or not."""

    name: str
    variant: str  # as the experiment names it now
    repeat: int
    labels: Mapping[str, Any]  # see `Target.labels`; a probe's include the value searched over
    status: Status
    failure: FailureRecord | None = None
    stale: str | None = None  # what has changed since it was measured
    failed_redo: str | None = None  # why a later attempt left this result in place


@dataclass(frozen=True)
class PointEntry(Entry):
    record: PointRecord | None = None
    slo: Slo | None = None
    cost: Cost | None = None
    is_probe: bool = False  # a search chose it, so other variants and repeats may lack it


@dataclass(frozen=True)
class SearchEntry(Entry):
    record: SearchRecord | None = None


@dataclass(frozen=True)
class AccuracyEntry(Entry):
    record: AccuracyRecord | None = None


AnyEntry = PointEntry | SearchEntry | AccuracyEntry


@dataclass(frozen=True)
class Results:
    name: str
    folder: ExperimentFolder
    outline: Outline  # description, compare, gate, search
    variants: tuple[str, ...]
    baseline: str
    points: tuple[PointEntry, ...]
    searches: tuple[SearchEntry, ...] = ()
    accuracy: tuple[AccuracyEntry, ...] = ()
    corrupt: tuple[Path, ...] = ()  # counted as missing

    @property
    def entries(self) -> tuple[AnyEntry, ...]:
        return (*self.points, *self.searches, *self.accuracy)
