"""How blocks tell the driver, and each other, what happens: files in the run's folder."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET
from infersweep.config.overrides import value_at
from infersweep.disk import write_atomically
from infersweep.plan.identity import digest
from infersweep.plan.targets import Target

EventKind = Literal[
    "note",
    "queued",  # the driver says so, with what holds the block back from being submitted
    "began",
    "launching",
    "measuring",
    "measured",
    "failed",
    "skipped",
    "kept",
    "checked",  # by `doctor --submit`
    "stopped",  # the job has gone, with work left
    "ended",
]
Event = dict[str, Any]


def events_file(run_folder: Path, block: str) -> Path:
    return run_folder / "events" / f"{block}.jsonl"


def read_events(path: Path, offset: int = 0) -> tuple[list[Event], int]:
    """The whole lines from `offset` on, and where they end."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            whole, newline, _ = file.read().rpartition(b"\n")
    except FileNotFoundError:
        return [], offset
    events = []
    for line in whole.splitlines():
        with suppress(ValueError):  # cut short by a kill or a full disk
            events.append(json.loads(line))
    return events, offset + len(whole + newline)


class EventLog:
    def __init__(self, run_folder: Path, block: str) -> None:
        self.path = events_file(run_folder, block)

    def tell(self, kind: EventKind, text: str = "", **details: Any) -> None:
        line = json.dumps({"kind": kind, "text": text, "at": time.time(), **details})
        with suppress(OSError), self.path.open("a") as file:  # progress is not worth a point
            file.write(line + "\n")


class EventReader:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "events"
        self.offsets: dict[str, int] = {}
        self.ended: set[str] = set()

    def news(self) -> Iterator[tuple[str, Event]]:
        """Each event that hasn't been read yet, with its block."""
        for path in sorted(self.folder.glob("*.jsonl")):
            if (block := path.stem) in self.ended:
                continue
            events, self.offsets[block] = read_events(path, self.offsets.get(block, 0))
            for event in events:
                if event["kind"] == "ended":
                    self.ended.add(block)
                yield block, event


class Streaks:
    """Counts each group's failures in a row, across the blocks of one run."""

    def __init__(self, run_folder: Path, experiment: str) -> None:
        self.folder, self.experiment = run_folder / "streaks", experiment

    def reason_to_skip(self, target: Target) -> str | None:
        control = target.settings.control
        count, last_error = self._read(target)
        if not control.max_failures or count < control.max_failures:
            return None
        shared = ", ".join(control.skip_by) or "server settings"
        return (
            f"skipped after {count} failures in a row among the points with the same {shared} "
            f"(control.max_failures); the last: {last_error}"
        )

    def note(self, target: Target, error: str | None) -> None:
        with suppress(OSError):
            if error is None:
                self._file(target).unlink(missing_ok=True)
            else:
                streak = json.dumps([self._read(target)[0] + 1, error])
                write_atomically(self._file(target), streak, durable=False)

    def _read(self, target: Target) -> tuple[int, str]:
        try:
            count, error = json.loads(self._file(target).read_text())
        except (OSError, ValueError):
            return 0, ""
        return count, error

    def _file(self, target: Target) -> Path:
        paths = target.settings.control.skip_by
        values = [target.labels.get(path, value_at(target.settings, path)) for path in paths]
        group = [None if value is UNSET else identity_of(value) for value in values]
        return self.folder / digest([self.experiment, group or target.server_id])
