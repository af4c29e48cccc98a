"""The files of a project folder: those of this checkout, or the copies that a wheel carries."""

from pathlib import Path

from infersweep.config.site import project_root
from infersweep.errors import UsageError
from infersweep.schedulers import SCHEDULERS

_PACKAGE = Path(__file__).parents[1]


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
    raise UsageError(f"no profile {name}; the profiles are {', '.join(SCHEDULERS)}")
