"""Where things lie in one experiment's results, and how they are read and written."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from infersweep.disk import write_atomically
from infersweep.errors import UsageError
from infersweep.model.records import SCHEMA_VERSION, FailureRecord, Record
from infersweep.plan.targets import CATEGORIES

AnyRecord = TypeVar("AnyRecord", bound=Record)


class CorruptRecordError(Exception):
    """A stored file is cut short or isn't what its place says."""


def read_record(path: Path, kind: type[AnyRecord]) -> AnyRecord:
    """As it was stored. `gather` gives points as they are judged today."""
    return parse_record(path.read_bytes(), path, kind)


def parse_record(content: bytes, path: Path, kind: type[AnyRecord]) -> AnyRecord:
    try:
        record = kind.model_validate_json(content)
    except ValidationError as error:
        try:
            version = json.loads(content)["schema_version"]
        except (ValueError, KeyError, TypeError):
            version = None
        refuse_newer(path, version)
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise CorruptRecordError(f"{path}: {where} {first['msg']}".replace("  ", " ")) from None
    refuse_newer(path, record.schema_version)
    return record


def refuse_newer(path: Path | str, version: object) -> None:
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UsageError(
            f"{path} was written by a newer infersweep (format {version}; this release reads up "
            f"to {SCHEMA_VERSION}). Upgrade infersweep; nothing was changed."
        )


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, record.model_dump_json(indent=1) + "\n")


def unpublished(folder: Path, error: OSError) -> str:
    return (
        f"a finished result can't be moved to {error.filename2 or error.filename} "
        f"({error.strerror}). It is kept in {folder / '.attempts'}; correct that, and run again"
    )


@dataclass(frozen=True)
class ExperimentFolder:
    """results/<experiment>. A `category` is `points`, `searches` or `accuracy`."""

    path: Path

    def result(self, name: str, category: str = "points") -> Path:
        return self.path.joinpath(category, f"{name}.json")

    def run(self, name: str) -> Path:
        """A result's samples, logs, scrapes and page."""
        return self.path / "runs" / name

    def failure(self, name: str) -> Path:
        return self.path / "failed" / f"{name}.json"

    def failed_run(self, name: str) -> Path:
        return self.path / "failed" / name

    def launch(self, name: str) -> Path:
        """A launch's logs and generated configs."""
        return self.path / "launches" / name

    def scratch(self, name: str) -> Path:
        """A launch's caches, which go when it ends."""
        return self.path / ".attempts" / "scratch" / name

    def names(self, category: str = "points") -> set[str]:
        try:
            files = os.listdir(self.path / category)  # noqa: PTH208 - far quicker than Path objects
        except FileNotFoundError:
            return set()
        return {file[:-5] for file in files if file.endswith(".json") and file[0] != "."}

    def unwritable(self) -> Path | None:
        """A folder in which a result would have to be put, and can't."""
        inner = (*CATEGORIES, "runs", "failed", "launches", ".attempts")
        for folder in (self.path, *(self.path / name for name in inner)):
            if folder.exists() and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
                return folder
        return None

    def is_waiting(self, name: str) -> bool:
        """Whether a finished result of that name has yet to be moved into place."""
        return any(self._waiting(name, each).exists() for each in CATEGORIES)

    def resume_publishing(self, name: str) -> None:
        for category in CATEGORIES:
            if self._waiting(name, category).exists():
                self._finish_publishing(name, category)

    def begin(self, name: str) -> Path:
        """An empty folder for an attempt's files. An earlier result stays whole meanwhile."""
        self.resume_publishing(name)
        attempt = self._attempt(name)
        shutil.rmtree(attempt, ignore_errors=True)
        attempt.mkdir(parents=True)
        return attempt

    def publish(self, name: str, record: Record, category: str = "points") -> None:
        """Stores a result with its attempt's files. Once this has begun, `recover` can end it."""
        write_record(self._waiting(name, category), record)
        self._finish_publishing(name, category)

    def adopt(self, name: str, content: bytes, category: str) -> None:
        """As `publish`, for a record that is stored elsewhere and keeps its bytes."""
        write_atomically(self._waiting(name, category), content)
        self._finish_publishing(name, category)

    def fail(self, name: str, record: FailureRecord) -> None:
        attempt = self._attempt(name)
        shutil.rmtree(self.failed_run(name), ignore_errors=True)
        write_record(self.failure(name), record)
        if self.is_waiting(name):
            return  # those files belong to a finished result
        if attempt.is_dir() and any(attempt.iterdir()):
            attempt.rename(self.failed_run(name))
        shutil.rmtree(attempt, ignore_errors=True)

    def recover(self) -> None:
        """Publishes results that were complete when their process was killed.

        Only the holder of the results lock may call this, while no block runs.
        """
        for waiting in self.path.glob(".attempts/*.json"):
            try:
                self._finish_publishing(*waiting.stem.rsplit(".", 1))
            except OSError as error:
                raise UsageError(unpublished(self.path, error)) from None
        shutil.rmtree(self.path / ".attempts", ignore_errors=True)

    def set_aside(self, path: Path) -> Path:
        """Moves a corrupt file to where it counts for nothing, and overwrites no other."""
        folder = self.path / "corrupt"
        folder.mkdir(exist_ok=True)
        return path.rename(folder / f"{path.stem}.{len(list(folder.iterdir())) + 1}.json")

    def _attempt(self, name: str) -> Path:
        return self.path / ".attempts" / name

    def _waiting(self, name: str, category: str) -> Path:
        """A finished result waits here until its files are in place."""
        return self.path / ".attempts" / f"{name}.{category}.json"

    def _finish_publishing(self, name: str, category: str) -> None:
        attempt, run = self._attempt(name), self.run(name)
        if attempt.is_dir():
            shutil.rmtree(run, ignore_errors=True)
            run.parent.mkdir(exist_ok=True)
            attempt.rename(run)
        (self.path / category).mkdir(exist_ok=True)
        self._waiting(name, category).replace(self.result(name, category))
        self.failure(name).unlink(missing_ok=True)
        shutil.rmtree(self.failed_run(name), ignore_errors=True)
