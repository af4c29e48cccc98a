"""All that differs between the two sides of a comparison."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.config.base import Affects, keys_affecting
from infersweep.config.load import Load
from infersweep.model.records import PointRecord

Pair = tuple[PointRecord, PointRecord]  # the baseline's point, and the variant's

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_MOST_VALUES = 4
_UNLIKE_LENGTH = 0.05
_AMOUNTS = ("requests", "rounds")
_DEVIATIONS = ("deviations", "unlike_metrics")  # a comparison names these by metric
# These differ between any two launches.
_PER_LAUNCH = {"commands", "job", "block", "launch", "started_at", "ended_at"}


@dataclass(frozen=True)
class Difference:
    key: str
    baseline: str
    variant: str


def differences(pairs: Sequence[Pair], searched: str | None = None) -> tuple[Difference, ...]:
    found: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
    for old, new in pairs:
        for key, before, after in _differing(_facts(old), _facts(new)):
            if not _follows_search(key, searched):
                sides = found.setdefault(key, ({}, {}))
                sides[0][as_words(before)] = sides[1][as_words(after)] = None
    return tuple(Difference(key, _some(old), _some(new)) for key, (old, new) in found.items())


def unlike_workloads(pairs: Sequence[Pair], searched: str | None = None) -> list[str]:
    """Warnings that the two sides were not given the same work."""
    keys: dict[str, None] = {}
    lengths: dict[str, str] = {}
    for old, new in pairs:
        foreign = bool(old.imported or new.imported)
        for key, before, after in _differing(_workload(old, foreign), _workload(new, foreign)):
            unknown = (old.imported and before is None) or (new.imported and after is None)
            if not unknown and not _follows_search(key, searched):
                keys[key] = None
        prompts = {record.workload.get("prompts_sha256") for record in (old, new)} - {None}
        if len(prompts) > 1 and not searched:
            keys["their prompts"] = None
        for kind in ("input", "output"):
            before, after = _mean_length(old, kind), _mean_length(new, kind)
            if before and after and abs(after / before - 1) > _UNLIKE_LENGTH:
                lengths.setdefault(
                    kind, f"requests averaged {after:,.0f} {kind} tokens against {before:,.0f}"
                )
    settings = [f"the workloads differ in {', '.join(keys)}"] if keys else []
    return settings + list(lengths.values())


def as_words(value: Any) -> str:
    if value is None:
        return "not set"
    return str(value) if type(value) in (str, int, float) else _as_json(value)


def _facts(record: PointRecord) -> dict[str, Any]:
    provenance = {
        key: item for key, item in vars(record.provenance).items() if key not in _PER_LAUNCH
    }
    if record.imported:
        provenance["imported_from"] = record.imported.tool
    workload = {key: item for key, item in record.workload.items() if key not in _DEVIATIONS}
    workload.pop("given_settings", None)  # they are among the settings
    return {**record.settings, "provenance": provenance, "workload": workload}


def _workload(record: PointRecord, foreign: bool) -> dict[str, Any]:
    """An identity has one spelling and holds files by content, but an imported point has none."""
    written = record.settings.get("load") or {}
    load = record.identity.get("load", written)
    if foreign:
        load = written | {"requests": load.get("requests")}
    work = keys_affecting(Load, Affects.WORK)
    return {"load": {key: item for key, item in load.items() if key in work}}


def _differing(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    for section in {**old, **new}:
        before, after = old.get(section), new.get(section)
        if before == after:
            continue
        if _is_section(before) and _is_section(after):
            yield from _differing(before or {}, after or {}, f"{prefix}{section}.")
        else:
            yield prefix + section, before, after


def _is_section(value: Any) -> bool:
    """A file and a range of lengths are mappings too, but stay whole."""
    return value is None or (isinstance(value, Mapping) and not {"sha256", "min"} & value.keys())


def _follows_search(key: str, searched: str | None) -> bool:
    if not searched:
        return False
    return key == searched or key.startswith("workload.") or key.removeprefix("load.") in _AMOUNTS


def _mean_length(record: PointRecord, kind: str) -> float | None:
    tokens, requests = getattr(record.metrics, f"{kind}_tokens"), record.requests.succeeded
    return tokens / requests if tokens and requests else None


def _some(values: Mapping[str, None]) -> str:
    more = len(values) - _MOST_VALUES
    return " / ".join(list(values)[:_MOST_VALUES]) + (f" and {more:,} more" if more > 0 else "")
