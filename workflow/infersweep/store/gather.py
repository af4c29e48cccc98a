"""Reads what exists of an experiment's results."""

import gc
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from infersweep.config.base import whole
from infersweep.errors import UsageError
from infersweep.model.judgement import Judgement
from infersweep.model.records import (
    AccuracyRecord,
    FailureRecord,
    Fingerprint,
    PointRecord,
    Record,
    SearchRecord,
)
from infersweep.plan.identity import digest
from infersweep.plan.targets import Experiment, Target
from infersweep.secrecy import may_hold_secrets, redact
from infersweep.store.conditions import changed_conditions, inherited_variables
from infersweep.store.folder import (
    AnyRecord,
    CorruptRecordError,
    ExperimentFolder,
    parse_record,
    refuse_newer,
)
from infersweep.store.judgements import Judgements, apply_judgement
from infersweep.store.listing import LISTING_FILE, Listed, Listing, inferred_listing, listing_of
from infersweep.store.misread import misread_points
from infersweep.store.results import AccuracyEntry, PointEntry, Results, SearchEntry
from infersweep.store.searches import probes_of, rejudge_search
from infersweep.store.staleness import stale_reasons
from infersweep.store.tuning import TUNING_FILE, TuningSummary

_Stored = TypeVar("_Stored", Listing, TuningSummary)
_KINDS: dict[str, type[Record]] = {
    "points": PointRecord,
    "searches": SearchRecord,
    "accuracy": AccuracyRecord,
}


@contextmanager
def spared_by_the_collector() -> Iterator[None]:
    """Records hold no cycles, and searching 10,000 of them for some is a waste of time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@spared_by_the_collector()
def gather(
    experiment: Experiment, results: Path, here: Mapping[str, Fingerprint] | None = None
) -> Results:
    """`here` holds, by server id, what this machine would measure with now."""
    targets = {target.name: target for target in experiment.targets}
    reader = Reader(ExperimentFolder(results / experiment.name))
    return reader.results(listing_of(experiment), targets, here or {})


def gather_points(experiment: Experiment, folder: ExperimentFolder) -> tuple[PointEntry, ...]:
    """Its points in any folder, judged, but not checked for staleness."""
    return Reader(folder).results(listing_of(experiment), {}, {}).points


@spared_by_the_collector()
def gather_folder(path: Path) -> Results:
    """The experiment as it was last reported or, failing that, all of the folder's points."""
    if not path.is_dir():
        raise UsageError(f"{path}: no such folder of results")
    reader = Reader(ExperimentFolder(path))
    if (file := path / LISTING_FILE).exists():
        listing = _parsed(file, Listing)
    else:
        names = sorted(reader.names["points"])
        found = {name: reader.read("points", name, PointRecord) for name in names}
        listing = inferred_listing({name: record for name, record in found.items() if record})
    results = reader.results(listing, {}, {})
    if listing.options.tune and (file := path / TUNING_FILE).exists():
        return replace(results, tuning=_parsed(file, TuningSummary))
    return results


def _parsed(file: Path, kind: type[_Stored]) -> _Stored:
    try:
        parsed = kind.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UsageError(
            f"{file} is damaged, or a newer infersweep wrote it; `infersweep report` with "
            "the experiment's file writes it again"
        ) from None
    refuse_newer(file, parsed.schema_version)
    return parsed


def experiment_folders(results: Path) -> list[Path]:
    """The experiments in a results folder, or the folder itself if it is one experiment's."""

    def is_experiment(path: Path) -> bool:
        return any((path / part).exists() for part in ("points", "failed", LISTING_FILE))

    if not results.is_dir():
        return []
    inside = sorted(path for path in results.iterdir() if is_experiment(path))
    return inside or [results] * is_experiment(results)


class Reader:
    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder = folder
        self.names = {category: folder.names(category) for category in (*_KINDS, "failed")}
        self.records: dict[tuple[str, str], Any] = {}
        self.checksums: dict[str, int] = {}  # of the points' files
        self.corrupt: list[Path] = []

    def read(self, category: str, name: str, kind: type[AnyRecord]) -> AnyRecord | None:
        if name in self.names[category] and (category, name) not in self.records:
            path, record = self.folder.result(name, category), None
            try:
                with path.open("rb", buffering=0) as file:  # quicker than read_bytes
                    content = file.read()
                record = parse_record(content, path, kind)
                if may_hold_secrets(content):  # the first release knew fewer kinds
                    _hide_secrets(record)
                if kind is PointRecord:
                    self.checksums[name] = zlib.crc32(content)
                if not name.endswith(record.id) and not getattr(record, "imported", None):
                    raise CorruptRecordError(f"{path} holds another point")
            except CorruptRecordError:
                record = None
                self.corrupt += [path] * (category != "failed")
            except FileNotFoundError:
                pass  # a running block has just replaced its failure with a result
            self.records[category, name] = record
        found: AnyRecord | None = self.records.get((category, name))
        return found

    def results(
        self, listing: Listing, targets: dict[str, Target], here: Mapping[str, Fingerprint]
    ) -> Results:
        probes = self.probes(listing, targets)
        listed = [*listing.targets, *probes.values()]
        records = [self.read(item.category, item.name, _KINDS[item.category]) for item in listed]
        stale = stale_reasons(
            (
                (item.name, _server_id(targets.get(item.name), record), record)
                for item, record in zip(listed, records, strict=True)
                if record and not getattr(record, "imported", None)
            ),
            here,
        )
        inherited = inherited_variables()
        for item, record in zip(listed, records, strict=True):
            target = targets.get(item.name)
            if (
                record
                and target
                and (found := changed_conditions(record, target.settings, inherited))
            ):
                stale[item.name] = "; ".join(filter(None, [stale.get(item.name), *found]))
        stale |= misread_points(
            {item.name: r for item, r in zip(listed, records, strict=True)}, targets
        )
        judged = self.judge(listed, records)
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
            if item.category == "points":
                is_probe = item.name in probes
                fields |= {"judgement": judged.get(item.name), "slo": item.slo, "cost": item.cost}
                points.append(PointEntry(**fields, class_slos=item.class_slos, is_probe=is_probe))
            elif item.category == "searches":
                searches.append(SearchEntry(**fields, slo=item.slo))
            else:
                accuracy.append(AccuracyEntry(**fields))
        return Results(
            name=self.folder.path.absolute().name,
            folder=self.folder,
            options=listing.options,
            variants=listing.variants,
            baseline=listing.baseline,
            points=tuple(points),
            searches=tuple(searches),
            accuracy=tuple(accuracy),
            corrupt=tuple(self.corrupt),
            listing=listing,
        )

    def judge(self, listed: list[Listed], records: list[Any]) -> dict[str, Judgement]:
        """Brings the records in line with today's audit and limits."""
        judgements, judged = Judgements(self.folder), dict[str, Judgement]()
        for item, record in zip(listed, records, strict=True):
            if isinstance(record, PointRecord) and item.name not in judged:
                checksum = self.checksums[item.name]
                judged[item.name] = judgements.of(item.name, record, checksum, item.limits)
                apply_judgement(record, judged[item.name])
        judgements.save()
        outcomes = {name: judgement.slo for name, judgement in judged.items() if judgement.slo}
        for record in records:
            if isinstance(record, SearchRecord):
                record.unsettled = rejudge_search(record, outcomes)
        return judged

    def probes(self, listing: Listing, targets: dict[str, Target]) -> dict[str, Listed]:
        probes = {}
        for item in listing.targets:
            search = item.category == "searches" and self.read(
                item.category, item.name, SearchRecord
            )
            found = _probes_of(search, item) if search else self.left_by(item).items()
            for name, labels in found:
                changes = {"category": "points", "name": name, "labels": labels}
                probes[name] = item.model_copy(update=changes)
                if item.name in targets:
                    targets[name] = targets[item.name]
                if search and not self.read("points", name, PointRecord):
                    self.records[item.category, item.name] = None  # its answer rests on that point
        return probes

    def left_by(self, item: Listed) -> dict[str, dict[str, Any]]:
        """The probes that a failed search had measured, with their labels."""
        failure = item.category == "searches" and self.read("failed", item.name, FailureRecord)
        if not failure:
            return {}
        stored = {name: self.read("points", name, PointRecord) for name in self.names["points"]}
        return {
            name: {**item.labels, **label} for name, label in probes_of(failure, stored).items()
        }


def _hide_secrets(record: Record) -> None:
    record.settings, record.identity = redact(record.settings), redact(record.identity)
    for command in record.provenance.commands:
        command.argv, command.env = redact(command.argv), redact(command.env)


def _server_id(target: Target | None, record: Record) -> str:
    if target:
        return target.server_id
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


def _probes_of(search: SearchRecord, item: Listed) -> list[tuple[str, dict[str, Any]]]:
    """Their names and labels, by rising load."""
    ordered = sorted(search.probes, key=lambda probe: probe.value)
    return [(probe.point, {**item.labels, search.over: whole(probe.value)}) for probe in ordered]
