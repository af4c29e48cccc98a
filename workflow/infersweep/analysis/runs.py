"""Arranges all the stored results of an experiment by run and by scenario."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from infersweep.config.base import Affects, keys_affecting
from infersweep.config.document import UNSET
from infersweep.config.load import Load
from infersweep.config.overrides import value_at
from infersweep.config.passthrough import as_text
from infersweep.model.records import PointRecord, Record
from infersweep.plan.identity import flatten
from infersweep.store.bisections import bisected
from infersweep.store.results import PointEntry, Results, SearchEntry
from infersweep.store.stored import superseded, with_unlisted

Measured = PointEntry | SearchEntry

_MOST_RUNS_REPORTED = 30
_FIRST_LABELS = ("load.input_tokens", "load.output_tokens", "load.concurrency", "load.rate")
_encode = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True, eq=False)
class Track:
    """One variant in one scenario, through all the runs."""

    variant: str
    origin: str  # figures of two origins never share a track
    labels: Mapping[str, Any]


@dataclass(eq=False)
class StoredRun:
    value: Any  # of the setting that tells runs apart; None where it wasn't set
    measured_at: datetime
    repeats: dict[Track, list[Measured]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Measured]:
        return [entry for repeats in self.repeats.values() for entry in repeats]


@dataclass(frozen=True)
class Runs:
    stored: Results  # all that the folder holds
    runs: list[StoredRun]  # from the oldest
    tracks: list[Track]
    bisected: int  # results that are left out, since `bisect` asked for them


def plain_value(settings: Any, path: str) -> Any:
    """A setting as a number, a switch or text; None where it isn't set."""
    value = value_at(settings, path)
    if isinstance(value, dict) and "sha256" in value:
        return f"{str(value.get('file', '')).rpartition('/')[2]}@{value['sha256'][:12]}"
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is UNSET or value is None:
        return None
    return value if isinstance(value, int | float) else as_text(value)


def stored_runs(results: Results, over: str) -> Runs:
    """A scenario is a variant's workload, with the other settings that vary within a run.

    A setting that differs only from one run to the next is what a trend is there to show.
    """
    stored, left_out = with_unlisted(results), bisected(results.folder)
    wanted: list[Measured] = [e for e in stored.points if e.record and not e.is_probe]
    wanted += [entry for entry in stored.searches if entry.record]
    by_value: dict[Any, list[Measured]] = {}
    for entry in wanted:
        if entry.name not in left_out:
            by_value.setdefault(plain_value(_record(entry).settings, over), []).append(entry)
    found = sum(map(len, by_value.values()))
    if len(by_value) < 2 and not by_value.keys() - {None}:
        return Runs(stored, [], [], len(wanted) - found)
    facts = {entry.name: _facts(entry, over) for each in by_value.values() for entry in each}
    axes = _axes(by_value.values(), facts)

    def key_of(entry: Measured) -> tuple[Any, ...]:
        work, rest = facts[entry.name]
        return entry.variant, _record(entry).origin, work, *(rest.get(path) for path in axes)

    keyed: list[tuple[tuple[datetime, str], Any, dict[Any, list[Measured]]]] = []
    earlier = superseded(stored.folder)  # a merge must not move a run to the end
    for value, entries in by_value.items():
        groups: dict[Any, list[Measured]] = {}
        for entry in entries:
            groups.setdefault(key_of(entry), []).append(entry)
        records = ((e, r) for e in entries for r in (_record(e), *earlier.get(e.name, ())))
        keyed.append((min(_when(entry, each, stored) for entry, each in records), value, groups))
    keyed.sort(key=lambda run: (run[0], str(run[1])))
    examples = {key: group[0] for _, _, groups in keyed for key, group in groups.items()}
    named = [path for entry in results.entries for path in entry.labels]
    paths = _telling_paths(examples, [*dict.fromkeys(named)], axes, over)
    tracks = {
        key: Track(entry.variant, _record(entry).origin, _labels(entry, paths))
        for key, entry in examples.items()
    }
    runs = [
        StoredRun(value, at, {tracks[key]: _latest(each, facts) for key, each in groups.items()})
        for (at, _), value, groups in keyed
    ]
    ordered = sorted(tracks.values(), key=lambda track: _place(track, stored))
    return Runs(stored, runs, ordered, len(wanted) - found)


def as_a_sweep(runs: Runs, over: str) -> Results:
    """The latest runs, as if one experiment had swept over them."""
    points, searches = [], []
    probes = {entry.name: entry for entry in runs.stored.points if entry.is_probe}
    for run in runs.runs[-_MOST_RUNS_REPORTED:]:
        for track in (track for track in runs.tracks if track in run.repeats):
            labels = {over: "unset" if run.value is None else run.value, **track.labels}
            for entry in run.repeats[track]:
                if isinstance(entry, PointEntry):
                    points.append(replace(entry, labels=labels))
                elif search := entry.record:
                    searches.append(replace(entry, labels=labels))
                    tried = (probes[each.point] for each in search.probes if each.point in probes)
                    points += [
                        replace(p, labels=labels | {search.over: p.labels[search.over]})
                        for p in tried
                    ]
    return replace(runs.stored, points=tuple(points), searches=tuple(searches), accuracy=())


_Facts = tuple[str, dict[str, str]]  # what makes the work, and every other setting by its path


def _facts(entry: Measured, over: str) -> _Facts:
    """An identity has one spelling in every release, but an imported point has none."""
    record = _record(entry)
    settings = record.identity if "load" in record.identity else record.settings
    shaping = _shaping_keys()
    work, rest = {}, {}
    for path, value in flatten(settings):
        section, _, key = path.partition(".")
        if path in ("repeat", "twin", over) or value is None or value == {}:
            continue
        is_work = key.partition(".")[0] in shaping if section == "load" else section == "search"
        if is_work or section == "slo":
            work[path] = value
        else:
            rest[path] = value if isinstance(value, str) else _encode(value)
    return _encode(work), rest


def _shaping_keys() -> tuple[str, ...]:
    return (*keys_affecting(Load, Affects.WORK), "workload")  # the last is an import's own label


def _axes(runs: Iterable[list[Measured]], facts: Mapping[str, _Facts]) -> list[str]:
    """One build that was measured again after an edit makes no axis of the edited setting."""
    counts: Counter[str] = Counter()
    for entries in runs:
        for weight, some in ((1, entries), (2, [entry for entry in entries if entry.labels])):
            varying: set[str] = set()
            firsts: dict[Any, dict[str, str]] = {}
            for entry in some:
                work, rest = facts[entry.name]
                if (
                    first := firsts.setdefault((entry.variant, _record(entry).origin, work), rest)
                ) != rest:
                    varying |= {path for path, _ in first.items() ^ rest.items()}
            counts.update(dict.fromkeys(varying, weight))
    return sorted(path for path, count in counts.items() if count > 1)


def _latest(entries: list[Measured], facts: Mapping[str, _Facts]) -> list[Measured]:
    """Where a build was measured under several settings, the repeats under the latest."""
    newest = max(entries, key=lambda e: (bool(e.labels), _record(e).provenance.ended_at or ""))
    alike = (entry for entry in entries if facts[entry.name] == facts[newest.name])
    return sorted(alike, key=lambda entry: entry.repeat)


def _telling_paths(
    examples: Mapping[Any, Measured], named: list[str], axes: list[str], over: str
) -> list[str]:
    """The sweep's own paths, and as few others as it takes to tell the scenarios apart."""
    work = [path for key in examples for path in json.loads(key[2])]
    paths = [path for path in named if path != over and path in (*work, *axes, *_FIRST_LABELS)]

    def told_apart(by: list[str]) -> int:
        return len({(*key[:2], *_labels(entry, by).items()) for key, entry in examples.items()})

    for path in dict.fromkeys([*_FIRST_LABELS, *axes, *work]):
        if path != over and told_apart([*paths, path]) > told_apart(paths):
            paths.append(path)
    return paths


def _labels(entry: Measured, paths: list[str]) -> dict[str, Any]:
    record = _record(entry)
    settings = record.identity | record.settings
    searched = getattr(record, "over", None)
    values = {path: plain_value(settings, path) for path in paths if path != searched}
    return {path: value for path, value in values.items() if value is not None}


def _place(track: Track, stored: Results) -> tuple[Any, ...]:
    labels = [(path, isinstance(v, str), v) for path, v in track.labels.items()]
    return track.origin, stored.variants.index(track.variant), labels


def _when(entry: Measured, record: Record, stored: Results) -> tuple[datetime, str]:
    """When it was measured or, failing that, stored. The order of imports settles a tie."""
    imported = record.imported if isinstance(record, PointRecord) else None
    imported_at = (imported and imported.imported_at) or ""
    provenance, dated = record.provenance, imported and imported.dated
    if text := provenance.started_at or provenance.ended_at or dated or imported_at:
        time = datetime.fromisoformat(text)
        return time if time.tzinfo else time.replace(tzinfo=UTC), imported_at
    file = stored.folder.result(entry.name, _category(entry))
    return datetime.fromtimestamp(file.stat().st_mtime if file.exists() else 0, UTC), ""


def _category(entry: Measured) -> str:
    return "points" if isinstance(entry, PointEntry) else "searches"


def _record(entry: Measured) -> Record:
    assert entry.record
    return entry.record
