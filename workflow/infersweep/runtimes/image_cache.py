"""Images from a registry, kept as files so that no job holds GPUs while one is fetched."""

import hashlib
import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from infersweep.disk import cache_folder, locked
from infersweep.errors import MeasurementError
from infersweep.runtimes.runner import Say
from infersweep.runtimes.session import tail


def cached_file(image: str, suffix: str) -> Path:
    """A node with another kind of CPU finds none, and so fetches its own build."""
    digest = hashlib.sha256(image.encode()).hexdigest()[:16]
    return cache_folder() / "images" / f"{digest}-{platform.machine()}{suffix}"


def fetch(
    image: str, file: Path, command: Callable[[Path], Sequence[str]], say: Say, *, must: bool
) -> None:
    """One that is here is never fetched again, so a moving tag can't change a sweep.

    Unless it `must` be had here, a failure is left to the job: login nodes often lack the means.
    """
    try:
        if not file.exists():
            _fetch(image, file, command, say)
    except MeasurementError as error:
        if must:
            raise
        say(f"{error} Each job will fetch it while it holds its GPUs.")


def _fetch(image: str, file: Path, command: Callable[[Path], Sequence[str]], say: Say) -> None:
    partial = file.with_stem(f"{file.stem}.partial")
    argv = command(partial)
    if not shutil.which(argv[0]):
        raise MeasurementError("pull_failed", f"Can't fetch {image}: `{argv[0]}` is not on PATH.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with locked(file.with_suffix(".lock")):
        if file.exists():
            return
        say(f"Fetching {image} to {file}")
        partial.unlink(missing_ok=True)
        ran = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
        if ran.returncode or not partial.exists():
            partial.unlink(missing_ok=True)
            why = ran.stderr.strip().rpartition("\n")[2].rstrip(".") or "it gave no reason"
            raise MeasurementError("pull_failed", f"Can't fetch {image}: {why}.", tail(ran.stderr))
        partial.rename(file)
