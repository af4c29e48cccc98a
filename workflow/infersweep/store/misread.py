"""Tells which points sent something else than they would today, through a fault since mended."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from infersweep.config.datasets import Dataset
from infersweep.errors import SettingError
from infersweep.load.apis import APIS
from infersweep.model.records import PointRecord, Record, SearchRecord
from infersweep.plan.targets import Target

_SECONDS = "the trace's times are seconds, and were replayed as milliseconds"
_SESSIONS = "the trace's sessions were sent as unrelated requests"


def misread_points(
    records: Mapping[str, Record | None], targets: Mapping[str, Target]
) -> dict[str, str]:
    """By name, why each is stale. A search is as stale as its probes."""
    reasons: dict[str, str] = {}
    for name, record in records.items():
        probes = [probe.point for probe in record.probes] if type(record) is SearchRecord else []
        dataset = targets[name].settings.load.dataset if name in targets else None
        point = records.get(probes[0]) if probes else record
        path = dataset.path if isinstance(dataset, Dataset) else None
        if isinstance(point, PointRecord) and (
            reason := _misread(point, path) or _bad_history(point)
        ):
            reasons |= dict.fromkeys([name, *probes], reason)
    return reasons


def _bad_history(record: PointRecord) -> str | None:
    facts, metrics = record.workload, record.metrics
    if "history_writer" in facts or record.imported:
        return None
    api = APIS.get((load := record.view.load).endpoint or "")
    if not (api and api.has_chat_template) or (load.turns or 1) == 1:
        return None
    if facts.get("request_fields", {}).get("tools"):
        return "its later turns held fragments of JSON in place of tool calls"
    if metrics.first_answer_ms.mean != metrics.ttft_ms.mean:
        return "a reply that was all reasoning would have left an empty message in its history"
    return None


def _misread(record: PointRecord, path: Path | None) -> str | None:
    """Why the point sent something else than it would now. `path` is where its dataset is today."""
    facts = record.workload
    if "dataset_reader" in facts or facts.get("dataset_format") in (
        None,
        "random",
        "sharegpt",
        "mix",
    ):
        return None
    load = record.view.load
    if not isinstance(load.dataset, dict):
        return None
    faults = _faults(path or Path(load.dataset.get("path", "")))
    return "; ".join(fault for fault in faults if load.replay or fault != _SECONDS) or None


@cache
def _faults(path: Path) -> list[str]:
    from infersweep.load.workloads.cells import as_number
    from infersweep.load.workloads.files import read_rows
    from infersweep.load.workloads.layouts import Fields, is_epoch_s

    faults, sessions = dict[str, None](), set[object]()
    try:
        for raw in read_rows(path) if path.is_file() else ():
            fields = Fields(raw, None)
            if not (layout := fields.format):
                continue
            if layout == "bailian" or is_epoch_s(as_number(fields.outer.get("timestamp")) or 0):
                faults[_SECONDS] = None
            session = fields.session(layout)
            if session in sessions or str(fields.named.get("parent_chat_id", -1)) != "-1":
                return [*faults, _SESSIONS]
            if session is not None:
                sessions.add(session)
            elif layout != "bailian":
                break  # its rows name no sessions, so a long file need not be read
    except SettingError:
        pass
    return list(faults)
