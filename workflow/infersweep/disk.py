"""Atomic writes, lock files, the cache folder and content digests."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_REMEMBER_DIGEST_ABOVE_BYTES = 1 << 20


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one. `durable` also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_if_changed(path: Path, text: str) -> None:
    """An unchanged file is left alone, so that DVC need not hash it again."""
    content = text.encode(errors="replace")
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content, durable=False)


def file_state(file: str) -> tuple[int, int] | None:
    """Changes when the file does."""
    try:
        stat = os.stat(file)  # noqa: PTH116 - far quicker
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


def cache_file(kind: str, folder: Path) -> Path:
    """Where something of this kind is remembered about a folder."""
    return cache_folder() / kind / hashlib.sha256(os.fsencode(folder.absolute())).hexdigest()


def cache_folder() -> Path:
    """Holds only what can be made again: digests, prepared datasets, built environments."""
    if chosen := os.environ.get("INFERSWEEP_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "infersweep"


def file_sha256(path: Path) -> str:
    """A large file is hashed once, and again only after it was written to or moved."""
    stat = path.stat()
    return _sha256(path, stat.st_size, (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=1024)
def _sha256(path: Path, size: int, version: tuple[int, int, int]) -> str:
    if size <= _REMEMBER_DIGEST_ABOVE_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    key = hashlib.sha256(repr((str(path), size, version)).encode()).hexdigest()
    remembered = cache_folder() / "digests" / key
    with suppress(OSError):
        if len(digest := remembered.read_text()) == 64:
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a read-only cache costs time, nothing else
        write_atomically(remembered, digest, durable=False)
    return digest


@contextmanager
def locked(file: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[int]:
    """Waits until no other process holds this lock file, and gives its descriptor."""
    with file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()
