"""Makes a project folder from the shipped files."""

import shutil
from pathlib import Path

from infersweep.errors import UsageError
from infersweep.launch.revision import git
from infersweep.pipeline.project import shipped
from infersweep.schedulers import SCHEDULERS

_COPIED = ("Snakefile", "dvc.yaml", ".dvcignore", "profiles", "config", "envs")
_GITIGNORE = "/.snakemake/\n/datasets\n/results\n"


def create_project(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder")
    if taken := [name for name in (*_COPIED, *SCHEDULERS) if (folder / name).exists()]:
        raise UsageError(f"{folder} has {', '.join(taken)} already; nothing was changed")
    folder.mkdir(parents=True, exist_ok=True)
    for name in _COPIED:
        source = shipped() / name
        if source.is_dir():
            shutil.copytree(source, folder / name, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, folder / name)
    for name in SCHEDULERS:
        (folder / name).symlink_to(f"profiles/{name}/profile.yaml")
    ignored = folder / ".gitignore"
    with ignored.open("a") as file:
        file.write("\n" * bool(ignored.stat().st_size) + _GITIGNORE)
    _set_up_dvc(folder)


def _set_up_dvc(folder: Path) -> None:
    has_git = bool(shutil.which("git"))
    is_outside = has_git and git(folder, "rev-parse", "--git-dir") is None
    if is_outside and git(folder, "init", "--quiet") is None:
        raise UsageError(f"`git init` fails in {folder}; run it there to see why")
    if not (dvc := folder / ".dvc").exists():
        dvc.mkdir()
        for name in ("config", ".gitignore"):
            shutil.copyfile(shipped() / ".dvc" / name, dvc / name)
        if not has_git:
            with (dvc / "config").open("a") as config:
                config.write("    no_scm = true\n")
