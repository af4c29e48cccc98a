"""Adds one experiment's results to another's. Nothing that was measured is lost or overwritten.

Every step is atomic, and a record is stored after its files. So a merge that was killed has lost
nothing, and the same command finishes it.
"""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.audit.judge import judge_stored
from infersweep.audit.limits import Limits
from infersweep.disk import file_sha256, replacing, write_atomically
from infersweep.errors import UsageError
from infersweep.model.records import PointRecord, Record
from infersweep.plan.targets import CATEGORIES
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record
from infersweep.store.listing import LISTING_FILE, Listed, Listing
from infersweep.store.stored import SUPERSEDED

_PAGE = "report.md"  # of a point; it is written again with the report


@dataclass(frozen=True)
class Overlap:
    """A result that both sides measured."""

    name: str
    theirs_counts: bool
    why: str
    kept: Path  # the one that doesn't count


@dataclass
class Merged:
    added: int = 0
    present: int = 0
    overlaps: list[Overlap] = field(default_factory=list)
    corrupt: list[str] = field(default_factory=list)  # of theirs, which are left where they are


def refuse_unmergeable(source: ExperimentFolder) -> None:
    """Raises UsageError, before anything has changed."""
    if any(source.path.glob(".attempts/*.json")):
        raise UsageError(
            f"{source.path} has a result that is half stored; let its run end, or run "
            "`infersweep run` there once more"
        )
    for category in (*CATEGORIES, "failed"):
        for name in source.names(category):
            _readable(source, name, category)  # one of a newer format is refused


def merge_experiment(source: ExperimentFolder, target: ExperimentFolder) -> Merged:
    """Only the holder of the results lock may call this."""
    target.recover()
    merged = Merged()
    for entry in sorted(source.path.iterdir()):
        if entry.is_dir() and entry.name not in (*CATEGORIES, "runs", "failed", ".attempts"):
            _add_files(entry, target.path / entry.name, are_derived=entry.name == "charts")
    for category in CATEGORIES:  # points come before the searches that rest on them
        for name in sorted(source.names(category)):
            _merge_result(source, target, name, category, merged)
    measured = {name for category in CATEGORIES for name in target.names(category)}
    for name in sorted(source.names("failed") - measured - target.names("failed")):
        _add_files(source.failed_run(name), target.failed_run(name))
        _copy(source.failure(name), target.failure(name))
    for file in source.path.iterdir():
        if file.is_file() and file.name[0] != "." and not (target.path / file.name).exists():
            _copy(file, target.path / file.name)
    _extend_listing(source, target)
    return merged


def _merge_result(
    source: ExperimentFolder, target: ExperimentFolder, name: str, category: str, merged: Merged
) -> None:
    file, our_file = source.result(name, category), target.result(name, category)
    if our_file.exists() and our_file.read_bytes() == file.read_bytes():
        _add_files(source.run(name), target.run(name))
        merged.present += 1
        return
    if not (theirs := _readable(source, name, category)):
        merged.corrupt.append(f"{category}/{name}.json")
        return
    if not (ours := _readable(target, name, category)):
        if our_file.exists():
            target.set_aside(our_file)
        if target.run(name).exists():  # the files of a result that was deleted, or is corrupt
            _add_files(target.run(name), target.path / "corrupt" / name)
        _adopt(source, target, name, category)
        merged.added += 1
        return
    our_rank, their_rank = _rank(target, name, ours, our_file), _rank(source, name, theirs, file)
    theirs_counts = their_rank > our_rank
    loser = target if theirs_counts else source
    digest = file_sha256(loser.result(name, category))[:8]
    kept = ExperimentFolder(target.path / SUPERSEDED / f"{name}.{digest}")
    _add_files(loser.run(name), kept.run(name))
    _copy(loser.result(name, category), kept.result(name, category))
    if theirs_counts:
        _adopt(source, target, name, category)
    reasons = ("the other is invalid", "it was measured later", "neither is later")
    why = next(why for why, a, b in zip(reasons, our_rank, their_rank, strict=True) if a != b)
    merged.overlaps.append(Overlap(name, theirs_counts, why, kept.path))


def _rank(folder: ExperimentFolder, name: str, record: Record, file: Path) -> tuple[bool, str, str]:
    """It ignores which side is ours, so that two people who merge each other agree.

    The later one counts, as after `--redo`.
    """
    valid = (
        judge_stored(record, folder.run(name), Limits()).valid
        if isinstance(record, PointRecord)
        else True
    )
    return valid, record.provenance.ended_at or "", file_sha256(file)


def _readable(folder: ExperimentFolder, name: str, category: str) -> Record | None:
    kind = PointRecord if category == "points" else Record
    try:
        return read_record(folder.result(name, category), kind)
    except (CorruptRecordError, FileNotFoundError):
        return None


def _adopt(source: ExperimentFolder, target: ExperimentFolder, name: str, category: str) -> None:
    _add_files(source.run(name), target.begin(name))
    target.adopt(name, source.result(name, category).read_bytes(), category)


def _add_files(source: Path, target: Path, *, are_derived: bool = False) -> None:
    """Where two files of one name differ, theirs is kept beside ours."""
    for file in _files_in(source):
        place = target / file.relative_to(source)
        if place.exists():
            if are_derived or file.name == _PAGE or filecmp.cmp(file, place, shallow=False):
                continue
            place = place.with_stem(f"{place.stem}.{file_sha256(file)[:8]}")
        _copy(file, place)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        files = (Path(parent, name) for name in sorted(names) if not name.endswith(".partial"))
        yield from filter(Path.is_file, files)


def _copy(file: Path, place: Path) -> None:
    with file.open("rb") as source, replacing(place) as target:
        shutil.copyfileobj(source, target)


def _extend_listing(source: ExperimentFolder, target: ExperimentFolder) -> None:
    """A folder that is read without its experiment's file then shows their scenarios too."""
    with suppress(OSError, ValueError):
        ours, theirs = (
            Listing.model_validate_json((folder.path / LISTING_FILE).read_bytes())
            for folder in (target, source)
        )
        names = {item.name for item in ours.targets}
        axes = {frozenset(item.labels) for item in ours.targets}
        places = {_place(item) for item in ours.targets}
        if more := [
            item
            for item in theirs.targets
            if item.name not in names and frozenset(item.labels) in axes
            if _place(item) not in places
        ]:
            ours.targets += more
            ours.variants = tuple(dict.fromkeys([*ours.variants, *(i.variant for i in more)]))
            text = ours.model_dump_json(exclude_none=True, by_alias=True)
            write_atomically(target.path / LISTING_FILE, text + "\n")


def _place(item: Listed) -> tuple[str, str, int, str]:
    return item.category, item.variant, item.repeat, repr(sorted(item.labels.items()))
