"""The results that git revisions record, and a git merge that stopped on dvc.lock."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from infersweep.disk import write_atomically
from infersweep.errors import UsageError
from infersweep.launch.revision import git

LOCK = "dvc.lock"
BASE, OURS, THEIRS = ":1", ":2", ":3"  # git's names for the versions of a file in conflict


def commit_of(root: Path, revision: str) -> str | None:
    found = git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return found.decode().strip() if found else None


def files_in_conflict(root: Path) -> list[str]:
    names = git(root, "diff", "--name-only", "--relative", "--diff-filter=U", "-z") or b""
    return [name for name in names.decode(errors="surrogateescape").split("\0") if name]


def lay_out(root: Path, revision: str, tracked: str, into: Path) -> None:
    """Makes `into` the folder `tracked` as a revision has it."""
    into.mkdir()
    outs = (out for stage in _stages(root, revision).values() for out in stage.get("outs", []))
    if digest := next((out.get("md5") for out in outs if out["path"] == tracked), None):
        for relative, cached in _cached_files(root, digest).items():
            if not (link := (into / relative).resolve()).is_relative_to(into.resolve()):
                raise UsageError(f"{LOCK} records {relative}, which lies outside {tracked}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(cached)
    elif revision[0] != ":" and (packed := git(root, "archive", f"{revision}:./{tracked}")):
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:  # git itself tracks them
            archive.extractall(into, filter="data")


def _cached_files(root: Path, digest: str) -> dict[str, Path]:
    """By their paths in the folder. What DVC's cache lacks is fetched from the remote."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc_data.hashfile.hash_info import HashInfo

    with Repo(str(root)) as repo:

        def fetched(digests: list[str]) -> list[Path]:
            files = [Path(repo.cache.local.oid_to_path(each)) for each in digests]
            lacking = {each for each, file in zip(digests, files, strict=True) if not file.exists()}
            why = "ask whoever measured them to run `dvc push`"
            try:
                if lacking:
                    repo.cloud.pull([HashInfo("md5", each) for each in lacking])
            except (DvcException, OSError) as error:
                why = str(error)
            if not all(file.exists() for file in files):
                raise UsageError(f"DVC can't fetch its results, so nothing was merged: {why}")
            return files

        listed = json.loads(fetched([digest])[0].read_bytes())
        files = fetched([entry["md5"] for entry in listed])
    return {entry["relpath"]: file for entry, file in zip(listed, files, strict=True)}


def _stages(root: Path, revision: str) -> dict[str, Any]:
    try:
        lock = YAML().load(git(root, "show", f"{revision}:./{LOCK}") or b"") or {}
    except YAMLError:
        raise UsageError(f"its {LOCK} is not valid YAML") from None
    return dict(lock.get("stages", {}))


def join_locks(root: Path) -> list[str]:
    """Writes a dvc.lock without conflict. Returns the stages that both changed; ours are kept."""
    base, ours, theirs = (_stages(root, side) for side in (BASE, OURS, THEIRS))
    changed = {name: stage for name, stage in theirs.items() if stage != base.get(name)}
    taken = {name: stage for name, stage in changed.items() if ours.get(name) == base.get(name)}
    text = io.StringIO()
    YAML().dump({"schema": "2.0", "stages": ours | taken}, text)
    write_atomically(root / LOCK, text.getvalue())
    return [name for name in changed if name not in taken and changed[name] != ours.get(name)]


def record_stages(root: Path, stages: list[str]) -> None:
    """Has DVC note their files as they are now."""
    argv = [sys.executable, "-m", "dvc", "commit", "--force", *stages]
    ran = subprocess.run(argv, cwd=root, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise UsageError(
            f"the results are merged, but `dvc commit` failed: {ran.stderr.strip()}\n"
            "Mend that, and run `infersweep merge` again"
        )
