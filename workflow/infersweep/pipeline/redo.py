"""`--redo`: which results it names, and how one that was cut short goes on."""

import json
from contextlib import suppress

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET
from infersweep.config.mistakes import did_you_mean
from infersweep.config.overrides import from_options, value_at
from infersweep.config.passthrough import as_text
from infersweep.disk import write_atomically
from infersweep.errors import UsageError
from infersweep.measure.kinds.search import INVALID_PROBE
from infersweep.measure.provenance import now
from infersweep.pipeline.options import RunOptions
from infersweep.plan.targets import Target
from infersweep.store.locks import WORK_FOLDER
from infersweep.store.results import AnyEntry, SearchEntry

_WORDS = ("all", "invalid", "stale")
_SHORTEST_ID = 6


class Redo:
    def __init__(self, request: RunOptions) -> None:
        self.which = request.redo
        self.unmatched = {which for which in self.which if which not in _WORDS}
        self.file = request.results / WORK_FOLDER / "redo.json"
        self.asked = [sorted(self.which), sorted(request.experiments)]
        self.since: str | None = None  # when this same redo began, if it never came to its end
        self.unfinished: list[str] = []  # what any such redo names
        with suppress(OSError, ValueError):
            asked, since = json.loads(self.file.read_text())
            self.unfinished = asked[0]
            self.since = since if asked == self.asked else None

    def begin(self) -> None:
        if self.which and not self.since:
            write_atomically(self.file, json.dumps([self.asked, now()]))

    def end(self) -> None:
        if self.which:
            self.file.unlink(missing_ok=True)

    def names(self, target: Target, entries: dict[str, AnyEntry]) -> set[str]:
        """The results to replace for this target: its own, and a search's probes."""
        found = set()
        for part in (target, *_probes(target, entries[target.name])) if self.which else ():
            entry = entries[part.name]
            hits = {which for which in self.which if _matches(which, part, entry)}
            self.unmatched -= hits
            measured_at = entry.record and entry.record.provenance.ended_at
            if hits and not (self.since and measured_at and measured_at > self.since):
                found |= {part.name, target.name}
        return found

    def refuse_unmatched(self) -> None:
        for which in self.unmatched:
            raise UsageError(
                f"--redo {which}: no point matches; expected all, invalid, stale, an id or "
                f"PATH=VALUE{did_you_mean(which, _WORDS)}"
            )


def _probes(target: Target, entry: AnyEntry) -> list[Target]:
    if isinstance(entry, SearchEntry) and entry.record:
        return [target.probe(probe.value) for probe in entry.record.probes]
    return []


def _matches(which: str, target: Target, entry: AnyEntry) -> bool:
    if which in _WORDS:
        met_invalid_probe = entry.failure and entry.failure.kind == INVALID_PROBE
        is_unsettled = isinstance(entry, SearchEntry) and entry.record and entry.record.unsettled
        invalid = entry.status == "invalid" or met_invalid_probe or is_unsettled
        return bool({"all": True, "invalid": invalid, "stale": entry.stale}[which])
    if "=" not in which:
        by_name = which.rpartition("/")[2].removesuffix(".json") == target.name
        return by_name or (len(which) >= _SHORTEST_ID and target.id.startswith(which))
    [(path, wanted)] = from_options("--redo", [which]).items()
    short = {label.rpartition(".")[2]: value for label, value in target.labels.items()}
    places = {**short, **target.labels, "variant": target.variant, "repeat": target.repeat}
    # A score carries the load of its server's first point, which says nothing of it.
    in_settings = target.category != "accuracy" or not path.startswith("load.")
    value = places.get(path, value_at(target.settings, path) if in_settings else UNSET)
    return value is not UNSET and as_text(identity_of(value)) == as_text(wanted)
