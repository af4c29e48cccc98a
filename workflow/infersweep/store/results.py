"""An experiment's results, gathered for analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.config.experiment import ExperimentSettings
from infersweep.config.judging import Cost, Slo
from infersweep.model.judgement import Judgement
from infersweep.model.records import AccuracyRecord, FailureRecord, PointRecord, SearchRecord
from infersweep.store.folder import ExperimentFolder
from infersweep.store.listing import Listing
from infersweep.store.tuning import TuningSummary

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
    record: PointRecord | None = None  # with today's findings, and without what they spoil
    judgement: Judgement | None = None
    slo: Slo | None = None
    class_slos: Mapping[str, Slo] = field(default_factory=dict)
    cost: Cost | None = None
    is_probe: bool = False  # a search chose it, so other variants and repeats may lack it


@dataclass(frozen=True)
class SearchEntry(Entry):
    record: SearchRecord | None = None
    slo: Slo | None = None


@dataclass(frozen=True)
class AccuracyEntry(Entry):
    record: AccuracyRecord | None = None


AnyEntry = PointEntry | SearchEntry | AccuracyEntry


@dataclass(frozen=True)
class Results:
    name: str
    folder: ExperimentFolder
    options: ExperimentSettings  # description, compare, gate, search
    variants: tuple[str, ...]
    baseline: str
    points: tuple[PointEntry, ...]
    searches: tuple[SearchEntry, ...] = ()
    accuracy: tuple[AccuracyEntry, ...] = ()
    corrupt: tuple[Path, ...] = ()  # counted as missing
    listing: Listing | None = None  # what they were gathered by
    tuning: TuningSummary | None = None  # with one, `points` are only those that it has measured

    @property
    def entries(self) -> tuple[AnyEntry, ...]:
        return (*self.points, *self.searches, *self.accuracy)
