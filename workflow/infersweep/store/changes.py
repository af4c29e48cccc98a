"""Explains why a point is missing, from the stored results that resemble it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET
from infersweep.config.overrides import value_at
from infersweep.config.passthrough import as_text
from infersweep.plan.identity import digest, flatten
from infersweep.plan.targets import Target
from infersweep.store.folder import CorruptRecordError, read_record
from infersweep.store.record import Record
from infersweep.store.results import Results

_MOST_CANDIDATES = 20
_MOST_CHANGES = 4


class Explainer:
    def __init__(self, results: Results) -> None:
        self.results = results
        entries = results.entries
        named = {entry.name for entry in entries}
        stored = [entry for entry in entries if entry.record]
        self.measured = {(path, v) for entry in stored for path, v in entry.labels.items()}
        self.variants = {entry.variant for entry in stored}
        self.repeats = {entry.repeat for entry in stored}
        self.corrupt = {path.stem for path in results.corrupt}
        # Results that the experiment no longer names, by what they may share with a new target.
        self.former: dict[Any, list[Record]] = {}
        for shelf in ("points", "searches", "accuracy"):
            for name in sorted(results.folder.names(shelf) - named):
                with suppress(CorruptRecordError):
                    record = read_record(results.folder.result(name, shelf), Record)
                    for key in _keys(shelf, record.identity, record.variant):
                        self.former.setdefault(key, []).append(record)
        for records in self.former.values():
            records.sort(key=lambda record: record.provenance.ended_at or "", reverse=True)

    def why_missing(self, target: Target) -> str:
        if target.name in self.corrupt:
            return "its file is corrupt"
        if self.results.folder.result(target.name, target.shelf).exists():
            return "one of its probes is missing"
        if self.results.folder.run(target.name).exists():
            return "its result was deleted"
        if changes := self._nearest_changes(target):
            more = ["..."] * (len(changes) > _MOST_CHANGES)
            return "; ".join(changes[:_MOST_CHANGES] + more)
        if not self.variants:
            return "not measured yet"
        new = [f"{path}={v}" for path, v in target.labels.items() if (path, v) not in self.measured]
        new += [f"variant {target.variant}"] * (target.variant not in self.variants)
        new += [f"repeat {target.repeat}"] * (target.repeat not in self.repeats)
        return f"not measured yet: {', '.join(new)}" if new else "not measured yet"

    def _nearest_changes(self, target: Target) -> list[str]:
        candidates = [
            record
            for key in _keys(target.shelf, target.identity, target.variant)
            for record in self.former.get(key, [])[:_MOST_CANDIDATES]
            if _is_same_scenario(record, target)
        ]
        ranked = [
            (record.variant != target.variant, _changes(record, target)) for record in candidates
        ]
        return min(ranked, key=lambda rank: (rank[0], len(rank[1])), default=(False, []))[1]


def _keys(shelf: str, identity: Mapping[str, Any], variant: str) -> list[Any]:
    parts = (digest(identity.get("load")), digest(identity.get("server")), variant)
    return [(shelf, identity.get("repeat"), index, part) for index, part in enumerate(parts)]


def _is_same_scenario(record: Record, target: Target) -> bool:
    """Another value of an axis is another point, not a change to this one."""
    numbers = {path: v for path, v in target.labels.items() if isinstance(v, int | float)}
    return all(value_at(record.settings, path) in (v, UNSET) for path, v in numbers.items())


def _changes(record: Record, target: Target) -> list[str]:
    before, after = dict(flatten(record.identity)), dict(flatten(target.identity))
    changes = []
    for path in sorted(before.keys() | after.keys()):
        if before.get(path, UNSET) == after.get(path, UNSET):
            continue
        old = before.get(path, value_at(record.settings, path))
        new = after.get(path, value_at(target.settings, path))
        if all(isinstance(value, dict) and "sha256" in value for value in (old, new)):
            changes.append(f"the content of {path} changed")
        else:
            changes.append(f"{path} changed from {_shown(old)} to {_shown(new)}")
    return changes


def _shown(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return "a file"
    return "unset" if value is UNSET or value is None else as_text(identity_of(value))[:80]
