"""Stores other tools' results as the points of an experiment."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from infersweep.config.load import AMOUNTS
from infersweep.errors import UsageError
from infersweep.model.records import PointRecord
from infersweep.model.samples import write_samples
from infersweep.plan.identity import digest, slug
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record
from infersweep.store.listing import LISTING_FILE
from infersweep.store.locks import WORK_FOLDER, lock
from infersweep.tools.clients import TOOLS
from infersweep.tools.foreign.imported_point import identity_of_run, point_of
from infersweep.tools.harness.documents import (
    Refused,
    Unreadable,
    documents_in,
)
from infersweep.tools.harness.tool import Tool, ToolRun

DEFAULT_VARIANT = "default"
_NAME = re.compile(r"\w[\w .-]{0,199}")
_SUFFIXES = (".json", ".jsonl")
_WORKLOAD_LABEL = "workload"  # under `load`
_ALIKE_WITHIN = 0.25


@dataclass(frozen=True)
class Outcome:
    place: str  # the file, and which of its runs
    status: Literal["added", "updated", "present", "refused"]
    record: PointRecord | None = None
    problem: str | None = None
    name: str = ""  # of the point


class Importer:
    def __init__(
        self, folder: ExperimentFolder, given: dict[str, Any], variant: str | None
    ) -> None:
        self.folder, self.given, self.variant = folder, given, variant
        self.stored = dict(_stored_points(folder))
        is_measured = any(not record.imported for record in self.stored.values())
        if is_measured or (folder.path / LISTING_FILE).exists():
            raise UsageError(
                f"{folder.path} holds an experiment that was measured here; give imported points "
                "a name of their own with --name"
            )

    def import_paths(self, paths: Iterable[Path]) -> Iterator[Outcome]:
        for path in paths:
            files = [path]
            if path.is_dir():
                files = sorted(f for f in path.rglob("*") if f.suffix in _SUFFIXES and f.is_file())
            if not files:
                yield Outcome(str(path), "refused", problem="this folder has no JSON file")
            for file in files:
                for place, found in _runs_in(file):
                    if isinstance(found, Refused):
                        yield Outcome(place, "refused", problem=str(found))
                    else:
                        yield self._store(place, *found, file)

    def _store(self, place: str, tool: Tool, run: ToolRun, file: Path) -> Outcome:
        """A run that is there already changes only by `--set`, `--variant` or a better reading."""
        identity = identity_of_run(tool, run)
        name = f"{slug(tool.name).lower()}-{digest(identity)}"
        old = self.stored.pop(name, None)
        given = (old.workload.get("given_settings", {}) if old else {}) | self.given
        variant = self.variant or (old.variant if old else DEFAULT_VARIANT)
        record = point_of(tool, run, identity, given, file, self.folder.path.name, variant)
        if old and _reading(old) == _reading(record):
            self.stored[name] = old
            return Outcome(place, "present", old, name=name)
        if old and old.imported and record.imported:
            record.imported.imported_at = old.imported.imported_at
        self._number(record)
        attempt = self.folder.begin(name)
        if run.samples is not None:
            write_samples(run.samples, attempt)
        self.folder.publish(name, record)
        self.stored[name] = record
        return Outcome(place, "updated" if old else "added", record, name=name)

    def _number(self, record: PointRecord) -> None:
        """Runs with the same settings are repeats, unless their figures show another workload."""
        alike = [other for other in self.stored.values() if _key(other) == _key(record)]
        if twin := next((other for other in alike if _same_workload(other, record)), None):
            record.settings = twin.settings  # with its workload label, if it has one
        elif alike:
            record.settings["load"][_WORKLOAD_LABEL] = _described_workload(record)
        taken = {
            other.repeat
            for other in alike
            if (other.settings, other.variant) == (record.settings, record.variant)
        }
        record.repeat = next(repeat for repeat in count(1) if repeat not in taken)


@contextmanager
def importer_for(
    results: Path, name: str, given: dict[str, Any], variant: str | None
) -> Iterator[Importer]:
    """One at a time for each experiment, so that no two points take the same repeat."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"--name {name!r} can't name a folder; use letters, digits and . _ -")
    try:
        (results / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
        held = lock(results / WORK_FOLDER / f"import-{name}.lock")
    except OSError as error:
        raise UsageError(f"{results}: can't store results here: {error.strerror}") from None
    assert held is not None
    try:
        yield Importer(ExperimentFolder(results / name), given, variant)
    finally:
        os.close(held)


def _runs_in(file: Path) -> Iterator[tuple[str, tuple[Tool, ToolRun] | Refused]]:
    """Each run in a file, or why it is refused, with its place: `FILE` or `FILE, run 2`."""
    try:
        documents = documents_in(file)
        for tool in TOOLS:
            documents = tool.regroup(documents, file)
    except Refused as refusal:
        yield str(file), refusal
        return
    outcomes = [_read(document) for document in documents]
    problems = {str(outcome) if isinstance(outcome, Refused) else None for outcome in outcomes}
    if len(outcomes) == 1 or (len(problems) == 1 and None not in problems):
        yield str(file), outcomes[0]
    else:
        yield from ((f"{file}, run {number}", run) for number, run in enumerate(outcomes, 1))


def _read(document: Any) -> tuple[Tool, ToolRun] | Refused:
    if isinstance(document, Unreadable):
        return Refused(document.problem)
    for tool in TOOLS:
        if isinstance(document, dict) and tool.matches(document):
            try:
                return tool, tool.read(document).checked()
            except Refused as refusal:
                return refusal
    *names, last = dict.fromkeys(tool.name for tool in TOOLS)
    return Refused(f"not a result of {', '.join(names)} or {last}")


def _stored_points(folder: ExperimentFolder) -> Iterator[tuple[str, PointRecord]]:
    for name in sorted(folder.names()):
        try:
            yield name, read_record(folder.result(name), PointRecord)
        except CorruptRecordError:
            continue  # importing its file again writes it anew; the report names it meanwhile


def _key(record: PointRecord) -> dict[str, Any]:
    load = {key: value for key, value in record.settings["load"].items() if key != _WORKLOAD_LABEL}
    return record.settings | {"load": load}


def _reading(record: PointRecord) -> tuple[object, ...]:
    rate = record.metrics.output_tokens_per_s
    given = record.workload.get("given_settings", {})
    return _key(record), given, record.variant, rate and f"{rate:.6g}"


def _workload(record: PointRecord) -> dict[str, float]:
    """What the figures tell of the requests, where the settings don't."""
    load, metrics, requests = record.settings["load"], record.metrics, record.requests.succeeded
    amount = {"requests": requests} if requests and load.keys().isdisjoint(AMOUNTS) else {}
    total = metrics.total_tokens_per_s
    if {"input_tokens", "output_tokens"} <= load.keys():
        return {**amount}
    if requests and metrics.input_tokens and metrics.output_tokens:
        prompt, output = metrics.input_tokens / requests, metrics.output_tokens / requests
        return {**amount, "tokens in": prompt, "out": output}
    if total and metrics.requests_per_s:
        return {**amount, "tokens each": total / metrics.requests_per_s}
    if total and metrics.output_tokens_per_s:
        return {**amount, "tokens in per token out": total / metrics.output_tokens_per_s - 1}
    return {**amount}


def _same_workload(one: PointRecord, other: PointRecord) -> bool:
    ours, theirs = _workload(one), _workload(other)
    shared = ours.keys() & theirs
    return all(math.isclose(ours[key], theirs[key], rel_tol=_ALIKE_WITHIN) for key in shared)


def _described_workload(record: PointRecord) -> str:
    parts = (f"{float(f'{value:.3g}'):g} {key}" for key, value in _workload(record).items())
    return f"about {', '.join(parts)}"
