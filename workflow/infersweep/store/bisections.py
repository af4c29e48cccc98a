"""Notes which results `bisect` asked for. They are out of order, so they are no runs of a trend."""

from collections.abc import Iterable

from infersweep.disk import write_atomically
from infersweep.store.folder import ExperimentFolder

BISECTED = "bisected"  # holds an empty file for each name, so that two folders merge as sets do


def note_bisected(folder: ExperimentFolder, names: Iterable[str]) -> None:
    for name in names:
        write_atomically(folder.path / BISECTED / name, b"")


def bisected(folder: ExperimentFolder) -> set[str]:
    return {file.name for file in folder.path.glob(f"{BISECTED}/[!.]*")}
