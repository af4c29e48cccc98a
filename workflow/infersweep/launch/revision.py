"""Which version of a model, and of the user's repository, a point was measured with."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.config.paths import Location
from infersweep.launch.model_cache import hub_cache

# What an engine loads. Notes, logs and the like may change without changing the model.
_MODEL_FILES = re.compile(
    r".*\.(safetensors|bin|pt|pth|gguf|onnx|engine|npz|json|model|tiktoken|jinja|py)"
    r"|(merges|vocab)\.txt"
)
_WHOLE_UP_TO_BYTES = 1 << 20
_PIECES, _PIECE_BYTES = 16, 1 << 14
_NEVER_DIRT = ("dvc.lock", ".snakemake", "__pycache__")


def model_revision(model: Location, revision: str | None = None) -> str | None:
    """The hub's commit, or a digest of local files; None if the model isn't on this machine."""
    try:
        if model.path.exists():
            return _local_digest(model.path)
        return _cached_commit(str(model), revision or "main")
    except (OSError, ValueError):
        return None


def git_state(folder: Path, ignore: Sequence[Path] = ()) -> tuple[str | None, bool | None]:
    """The commit, and whether the tree differs from it, apart from `ignore` and what runs write."""
    found = _git(folder, "rev-parse", "--show-toplevel", "HEAD")
    if found is None:
        return None, None
    top, commit = found.rstrip("\n").rsplit("\n", 1)
    excluded = [
        f":(top,exclude,glob)**/{name}{below}" for name in _NEVER_DIRT for below in ("", "/**")
    ]
    for path in ignore:
        # A link to a folder on another disk is itself in the tree.
        for spelling in {(folder / path).resolve(), (folder / path).parent.resolve() / path.name}:
            if Path(top) in spelling.parents:
                excluded.append(f":(top,exclude,literal){spelling.relative_to(top)}")
    changes = _git(
        folder, "status", "--porcelain", "--untracked-files=normal", "--", ":/", *excluded
    )
    return commit, None if changes is None else bool(changes)


def git(folder: Path, *arguments: str, timeout_s: float | None = None) -> bytes | None:
    """What it prints; None if it fails, as outside a repository."""
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def _git(folder: Path, *arguments: str) -> str | None:
    printed = git(folder, *arguments, timeout_s=60)
    return None if printed is None else os.fsdecode(printed)


def _cached_commit(name: str, revision: str) -> str | None:
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    repository = name.partition(":")[0]  # a GGUF model may name its quantisation after a colon
    reference = hub_cache() / f"models--{repository.replace('/', '--')}" / "refs" / revision
    return reference.read_text().strip() or None


def _local_digest(path: Path) -> str | None:
    files = {"": path} if path.is_file() else dict(_model_files(path))
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        size = file.stat().st_size
        digest.update(repr((name, size)).encode())
        for piece in _pieces(file, size):
            digest.update(piece)
    return f"local-{digest.hexdigest()[:16]}" if files else None


def _model_files(folder: Path) -> Iterator[tuple[str, Path]]:
    for file in folder.iterdir():
        if _MODEL_FILES.fullmatch(file.name) and not file.name.startswith(".") and file.is_file():
            yield file.name, file


def _pieces(file: Path, size: int) -> Iterator[bytes]:
    """A small file is read whole; weights, which training changes throughout, are sampled."""
    with file.open("rb", buffering=0) as content:
        if size <= _WHOLE_UP_TO_BYTES:
            yield content.read()
            return
        for piece in range(_PIECES):
            content.seek((size - _PIECE_BYTES) * piece // (_PIECES - 1))
            yield content.read(_PIECE_BYTES)
