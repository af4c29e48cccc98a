"""Reads what exists of an experiment's results."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from infersweep.errors import UsageError
from infersweep.plan.identity import digest
from infersweep.plan.targets import Experiment
from infersweep.store.folder import (
    AnyRecord,
    CorruptRecordError,
    ExperimentFolder,
    read_record,
    refuse_newer,
)
from infersweep.store.listing import LISTING_FILE, Listed, Listing, inferred_listing, listing_of
from infersweep.store.record import (
    AccuracyRecord,
    FailureRecord,
    Fingerprint,
    PointRecord,
    Record,
    SearchRecord,
)
from infersweep.store.results import AccuracyEntry, PointEntry, Results, SearchEntry
from infersweep.store.staleness import stale_reasons

_KINDS: dict[str, type[Record]] = {
    "points": PointRecord,
    "searches": SearchRecord,
    "accuracy": AccuracyRecord,
}


@contextmanager
def _spared_by_the_collector() -> Iterator[None]:
    """Records hold no cycles, and searching 10,000 of them for some is a waste of time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_spared_by_the_collector()
def gather(
    experiment: Experiment, results: Path, here: Mapping[str, Fingerprint] | None = None
) -> Results:
    """`here` holds, by server id, what this machine would measure with now."""
    servers = {target.name: target.server_id for target in experiment.targets}
    reader = _Reader(ExperimentFolder(results / experiment.name))
    return reader.results(listing_of(experiment), servers, here or {})


@_spared_by_the_collector()
def gather_folder(path: Path) -> Results:
    """The experiment as it was last reported or, failing that, all of the folder's points."""
    if not path.is_dir():
        raise UsageError(f"{path}: no such folder of results")
    reader = _Reader(ExperimentFolder(path))
    if (file := path / LISTING_FILE).exists():
        try:
            listing = Listing.model_validate_json(file.read_bytes())
        except ValidationError:
            raise UsageError(
                f"{file} is damaged, or a newer infersweep wrote it; `infersweep report` with "
                "the experiment's file writes it again"
            ) from None
        refuse_newer(file, listing.schema_version)
    else:
        names = sorted(reader.names["points"])
        found = {name: reader.read("points", name, PointRecord) for name in names}
        listing = inferred_listing({name: record for name, record in found.items() if record})
    return reader.results(listing, {}, {})


def experiment_folders(results: Path) -> list[Path]:
    """The experiments in a results folder, or the folder itself if it is one experiment's."""

    def is_experiment(path: Path) -> bool:
        return any((path / part).exists() for part in ("points", "failed", LISTING_FILE))

    if not results.is_dir():
        return []
    inside = sorted(path for path in results.iterdir() if is_experiment(path))
    return inside or [results] * is_experiment(results)


class _Reader:
    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder = folder
        self.names = {shelf: folder.names(shelf) for shelf in (*_KINDS, "failed")}
        self.records: dict[tuple[str, str], Any] = {}
        self.corrupt: list[Path] = []

    def read(self, shelf: str, name: str, kind: type[AnyRecord]) -> AnyRecord | None:
        if name in self.names[shelf] and (shelf, name) not in self.records:
            path, record = self.folder.result(name, shelf), None
            try:
                record = read_record(path, kind)
                if not name.endswith(record.id) and not getattr(record, "imported", None):
                    raise CorruptRecordError(f"{path} holds another point")
            except CorruptRecordError:
                record = None
                self.corrupt += [path] * (shelf != "failed")
            except FileNotFoundError:
                pass  # a running block has just replaced its failure with a result
            self.records[shelf, name] = record
        found: AnyRecord | None = self.records.get((shelf, name))
        return found

    def results(
        self, listing: Listing, servers: dict[str, str], here: Mapping[str, Fingerprint]
    ) -> Results:
        probes = self.probes(listing, servers)
        listed = [*listing.targets, *probes.values()]
        records = [self.read(item.shelf, item.name, _KINDS[item.shelf]) for item in listed]
        stale = stale_reasons(
            (
                (item.name, servers.get(item.name) or _server_id(record), record)
                for item, record in zip(listed, records, strict=True)
                if record and not getattr(record, "imported", None)
            ),
            here,
        )
        points, searches, accuracy = [], [], []
        for item, record in zip(listed, records, strict=True):
            failure = self.read("failed", item.name, FailureRecord)
            fields: dict[str, Any] = {
                "name": item.name,
                "variant": item.variant,
                "repeat": item.repeat,
                "labels": item.labels,
                "status": _status(record, failure),
                "failure": None if record else failure,
                "stale": stale.get(item.name),
                "failed_redo": _failed_redo(record, failure),
                "record": record,
            }
            if item.shelf == "points":
                is_probe = item.name in probes
                points.append(PointEntry(**fields, slo=item.slo, cost=item.cost, is_probe=is_probe))
            elif item.shelf == "searches":
                searches.append(SearchEntry(**fields))
            else:
                accuracy.append(AccuracyEntry(**fields))
        return Results(
            name=self.folder.path.absolute().name,
            folder=self.folder,
            outline=listing.outline,
            variants=listing.variants,
            baseline=listing.baseline,
            points=tuple(points),
            searches=tuple(searches),
            accuracy=tuple(accuracy),
            corrupt=tuple(self.corrupt),
        )

    def probes(self, listing: Listing, servers: dict[str, str]) -> dict[str, Listed]:
        probes = {}
        for item in listing.targets:
            search = item.shelf == "searches" and self.read(item.shelf, item.name, SearchRecord)
            if not search:
                continue
            for probe in sorted(search.probes, key=lambda probe: probe.value):
                value = int(probe.value) if probe.value % 1 == 0 else probe.value
                labels = {**item.labels, search.over: value}
                changes = {"shelf": "points", "name": probe.point, "labels": labels}
                probes[probe.point] = item.model_copy(update=changes)
                if item.name in servers:
                    servers[probe.point] = servers[item.name]
                if not self.read("points", probe.point, PointRecord):
                    self.records[item.shelf, item.name] = None  # its answer rests on that point
        return probes


def _server_id(record: Record) -> str:
    keys = record.identity.keys() & {"hardware", "server", "profilers"}
    return digest({key: record.identity[key] for key in keys})


def _failed_redo(record: Record | None, failure: FailureRecord | None) -> str | None:
    if not record or not failure:
        return None
    is_later = (failure.provenance.ended_at or "") > (record.provenance.ended_at or "")
    return failure.error if is_later else None


def _status(record: Record | None, failure: FailureRecord | None) -> str:
    if record is None:
        return failure.status if failure else "missing"
    return "invalid" if isinstance(record, PointRecord) and not record.validity.valid else "done"
