"""Why results are failed, skipped, invalid or stale: each cause once, with what to run."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass

from infersweep.analysis.grid import scenario_name, scenario_of
from infersweep.analysis.study import Study
from infersweep.model.findings import EVERYTHING
from infersweep.plan.targets import BENCH
from infersweep.report.links import page_link
from infersweep.report.point_page import command_line
from infersweep.store.results import AnyEntry, PointEntry
from infersweep.terminal import listed

# Two failures are alike if their messages differ only in such words: ports, ids, paths and sizes.
_PARTICULARS = re.compile(r"\S*\d\S*")
_REDO = {"invalid": " --redo invalid", "stale": " --redo stale"}


@dataclass(frozen=True)
class CauseGroup:
    status: str
    code: str  # the table of points is filtered by it
    count: int
    where: str  # what the results have in common
    message: str  # the first one's
    command: str  # measures them again
    ran: str  # the first one's server, as it was started
    link: str | None  # to the first one's page


def cause_groups(study: Study) -> list[CauseGroup]:
    """The commonest first."""
    groups: dict[tuple[str, str, str], list[tuple[AnyEntry, str]]] = {}
    for entry in study.results.entries:
        if (failure := entry.failure) and entry.status in ("failed", "skipped"):
            kind = "" if failure.cause else _PARTICULARS.sub("", failure.error)
            key = (entry.status, failure.cause or failure.kind, kind)
            groups.setdefault(key, []).append((entry, failure.error))
        elif isinstance(entry, PointEntry) and entry.record and entry.status == "invalid":
            faults = entry.record.validity.faults
            fault = next((each for each in faults if EVERYTHING in each.spoils), faults[0])
            groups.setdefault(("invalid", fault.code, ""), []).append((entry, fault.message))
        elif entry.stale:
            groups.setdefault(("stale", "stale", entry.stale), []).append((entry, entry.stale))
    found = [_group(study, status, code, each) for (status, code, _), each in groups.items()]
    return sorted(found, key=lambda group: -group.count)


def _group(study: Study, status: str, code: str, members: list[tuple[AnyEntry, str]]) -> CauseGroup:
    first, message = members[0]
    record = first.record or first.failure
    commands = record.provenance.commands if record and status != "stale" else []
    command = f"infersweep run {shlex.quote(study.results.name)}{_REDO.get(status, '')}"
    return CauseGroup(
        status,
        code,
        len(members),
        _in_common([entry for entry, _ in members], study),
        message,
        command if study.results.name != BENCH and not getattr(record, "imported", None) else "",
        command_line(commands[0]) if commands else "",
        page_link(first),
    )


def _in_common(entries: list[AnyEntry], study: Study) -> str:
    """The variants, and the values of each axis unless the results have them all."""
    variants = Counter(entry.variant for entry in entries)
    parts = [listed(variants, 4)] * (len(study.results.variants) > 1)
    places = {scenario_of(entry.labels): None for entry in entries}
    for axis in study.axes:
        own, every = (
            list({value: None for place in some for path, value in place if path == axis})
            for some in (places, study.grid)
        )
        if own and len(own) < len(every):
            parts.append(scenario_name(((axis, listed(map(str, own), 4)),)))
    return "; ".join(parts)
