"""File locks. The kernel frees them when their holders die, so none is ever unlocked by hand."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

WORK_FOLDER = ".work"  # in the results folder


def lock(path: Path, mode: int = fcntl.LOCK_EX, *, wait: bool = True) -> int | None:
    """The descriptor that holds the lock; None if it is taken and `wait` is false."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    return _take(descriptor, mode, wait)


def _take(descriptor: int, mode: int, wait: bool) -> int | None:
    try:
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def lock_machine(*, wait: bool) -> int | None:
    """Keeps launches apart on one machine, whichever user or project they belong to."""
    path = Path(os.environ.get("INFERSWEEP_LOCK_DIR", "/tmp")) / "infersweep-machine.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o644)
        os.close(created)
    # Read-only, since another user may own the file.
    return _take(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), fcntl.LOCK_EX, wait)


def blocks_lock(results: Path) -> Path:
    """Local blocks share it; a new run takes it alone, to know that they have all ended."""
    return results / WORK_FOLDER / "blocks.lock"
