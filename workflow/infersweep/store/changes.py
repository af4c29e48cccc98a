"""Explains why a point is missing, from the stored results that resemble it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET
from infersweep.config.overrides import value_at
from infersweep.config.passthrough import as_text
from infersweep.model.records import Record
from infersweep.plan.identity import digest, flatten
from infersweep.plan.targets import CATEGORIES, Target
from infersweep.secrecy import redact
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record
from infersweep.store.gather import experiment_folders
from infersweep.store.results import Results
from infersweep.terminal import counted, shown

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
        self.elsewhere = _stored_elsewhere(results.folder)
        # Results that the experiment no longer names, by what they may share with a new target.
        self.former: dict[Any, list[Record]] = {}
        for category in CATEGORIES:
            for name in sorted(results.folder.names(category) - named):
                with suppress(CorruptRecordError):
                    record = read_record(results.folder.result(name, category), Record)
                    for key in _keys(category, record.identity, record.variant):
                        self.former.setdefault(key, []).append(record)
        for records in self.former.values():
            records.sort(key=lambda record: record.provenance.ended_at or "", reverse=True)

    def why_missing(self, target: Target) -> str:
        if target.name in self.corrupt:
            return "its file is corrupt"
        if self.results.folder.result(target.name, target.category).exists():
            return "one of its probes is missing"
        if self.results.folder.run(target.name).exists():
            return "its result was deleted"
        for other, names in self.elsewhere.items():
            if target.name in names:
                return f"it is stored under {other.name}; {_takeover(other, self.results.folder)}"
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
            for key in _keys(target.category, redact(target.identity), target.variant)
            for record in self.former.get(key, [])[:_MOST_CANDIDATES]
            if _is_same_scenario(record, target)
        ]
        ranked = [
            (record.variant != target.variant, _changes(record, target)) for record in candidates
        ]
        return min(ranked, key=lambda rank: (rank[0], len(rank[1])), default=(False, []))[1]


def takeover_hints(folder: ExperimentFolder, targets: Sequence[Target]) -> Iterator[str]:
    """Where the missing targets lie under another experiment's name, as after a rename."""
    missing = {t.name for t in targets if not folder.result(t.name, t.category).exists()}
    for other, names in _stored_elsewhere(folder).items() if missing else ():
        if found := missing & names:
            yield (
                f"  {other.name} has {counted(len(found), 'result')} with the same ids, in "
                f"{shown(other)!s}; {_takeover(other, folder)}"
            )


def _stored_elsewhere(folder: ExperimentFolder) -> dict[Path, set[str]]:
    return {
        other: set().union(*map(ExperimentFolder(other).names, CATEGORIES))
        for other in experiment_folders(folder.path.parent)
        if other != folder.path
    }


def _takeover(other: Path, folder: ExperimentFolder) -> str:
    argv = ["infersweep", "merge", str(shown(other)), "--into", folder.path.name]
    argv += ["--results", str(shown(other.parent))] * (str(shown(other.parent)) != "results")
    return f"to take them over and not measure again, run `{shlex.join(argv)}`"


def _keys(category: str, identity: Mapping[str, Any], variant: str) -> list[Any]:
    parts = (digest(identity.get("load")), digest(identity.get("server")), variant)
    return [(category, identity.get("repeat"), index, part) for index, part in enumerate(parts)]


def _is_same_scenario(record: Record, target: Target) -> bool:
    """Another value of an axis is another point, not a change to this one."""
    numbers = {path: v for path, v in target.labels.items() if isinstance(v, int | float)}
    return all(value_at(record.settings, path) in (v, UNSET) for path, v in numbers.items())


def _changes(record: Record, target: Target) -> list[str]:
    before, after = dict(flatten(record.identity)), dict(flatten(redact(target.identity)))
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
    return "unset" if value is UNSET or value is None else as_text(redact(identity_of(value)))[:80]
