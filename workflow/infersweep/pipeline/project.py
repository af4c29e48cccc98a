"""The files of a project folder: those of this checkout, or the copies that a wheel carries."""

import shutil
import subprocess
from pathlib import Path

from infersweep.config.site import project_root
from infersweep.errors import UsageError

PROFILES = ("local", "slurm", "ray")
_PACKAGE = Path(__file__).parents[1]
_COPIED = ("Snakefile", "dvc.yaml", ".dvcignore", "profiles", "config", "envs")
_GITIGNORE = "/.snakemake/\n/datasets\n/results\n"


def shipped() -> Path:
    checkout = _PACKAGE.parents[1]
    is_checkout = _PACKAGE.parent.name == "workflow" and (checkout / "Snakefile").exists()
    return checkout if is_checkout else _PACKAGE / "project"


def rules_folder() -> Path:
    return shipped() / "workflow" / "rules"


def profile_file(name: str) -> Path:
    """The project's own profile of that name, else the shipped one."""
    for root in (project_root(), shipped()):
        if (file := root / "profiles" / name / "profile.yaml").exists():
            return file
    raise UsageError(f"no profile {name}; the profiles are {', '.join(PROFILES)}")


def create_project(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder")
    if taken := [name for name in (*_COPIED, *PROFILES) if (folder / name).exists()]:
        raise UsageError(f"{folder} has {', '.join(taken)} already; nothing was changed")
    folder.mkdir(parents=True, exist_ok=True)
    for name in _COPIED:
        source = shipped() / name
        if source.is_dir():
            shutil.copytree(source, folder / name, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, folder / name)
    for name in PROFILES:
        (folder / name).symlink_to(f"profiles/{name}/profile.yaml")
    ignored = folder / ".gitignore"
    with ignored.open("a") as file:
        file.write("\n" * bool(ignored.stat().st_size) + _GITIGNORE)
    _set_up_dvc(folder)


def _set_up_dvc(folder: Path) -> None:
    has_git = bool(shutil.which("git"))
    if has_git and _git(folder, "rev-parse", "--git-dir").returncode:
        _git(folder, "init", "--quiet").check_returncode()
    if not (dvc := folder / ".dvc").exists():
        dvc.mkdir()
        for name in ("config", ".gitignore"):
            shutil.copyfile(shipped() / ".dvc" / name, dvc / name)
        if not has_git:
            with (dvc / "config").open("a") as config:
                config.write("    no_scm = true\n")


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
