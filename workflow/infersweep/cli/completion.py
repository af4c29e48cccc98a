"""What the shell offers on Tab."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel


def experiments(incomplete: str) -> list[str]:
    """The names in config/experiments/, and files and folders that begin so."""
    from infersweep.config.site import SITE_FILE, project_root

    names = [file.stem for file in (project_root() / SITE_FILE.parent).glob("experiments/*.y*ml")]
    with suppress(OSError):
        for match in glob.glob(glob.escape(incomplete) + "*"):  # noqa: PTH207 - keeps the spelling
            if Path(match).is_dir() or match.endswith((".yaml", ".yml")):
                names.append(match + "/" * Path(match).is_dir())
    return sorted(name for name in names if name.startswith(incomplete))


def profiles(incomplete: str) -> list[str]:
    from infersweep.schedulers import SCHEDULERS

    return [name for name in SCHEDULERS if name.startswith(incomplete)]


def setting_paths(incomplete: str) -> list[str]:
    from infersweep.config.experiment import PointSettings

    return sorted({path for path in _paths(PointSettings, "") if path.startswith(incomplete)})


def _paths(model: type["BaseModel"], prefix: str) -> Iterator[str]:
    from infersweep.config.mistakes import models_in

    for name, field in model.model_fields.items():
        yield prefix + name
        if prefix.count(".") < 3:
            for section in models_in(field.annotation):
                yield from _paths(section, f"{prefix}{name}.")
