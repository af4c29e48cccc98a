"""What all containers share: their mounts, and the digest of an image file."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.config.paths import Location
from infersweep.config.runtime import ContainerRuntime
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.runtimes.keeper import KEEPER

# Where the host's environment is passed in, these would point an image's Python outside it.
HOST_PYTHON_VARIABLES = dict.fromkeys(("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"))
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    options: str = ""

    @classmethod
    def of(cls, written: Location) -> "Mount":
        _, *rest = written.split(":")
        source = Path(os.path.normpath(str(written.path).rsplit(":", len(rest))[0] or "/"))
        return cls(source, rest[0] if rest else str(source), ":".join(rest[1:]))

    def __str__(self) -> str:
        return ":".join(filter(None, [str(self.source), self.target, self.options]))


def check_mounts(settings: ContainerRuntime, key: str, *, any_options: bool = False) -> None:
    for written in settings.mounts:
        mount = Mount.of(written)
        has_options = mount.options in ("", "ro", "rw") or (
            any_options and ":" not in mount.options
        )
        if written.startswith(":") or not mount.target.startswith("/") or not has_options:
            problem = "expected HOST:CONTAINER or HOST:CONTAINER:ro, with an absolute CONTAINER"
            raise SettingError(f"{key}.mounts", f"{problem}, not `{written}`")
        if "," in written:
            problem = f"`{written}` holds a comma; give each mount an item of its own"
            raise SettingError(f"{key}.mounts", problem)


def missing_sources(settings: ContainerRuntime) -> list[str]:
    return [
        f"{source} is to be mounted, but does not exist. Create it, or correct `runtime.mounts`."
        for written in settings.mounts
        if not (source := Mount.of(written).source).exists()
    ]


def shared_paths(visible: Iterable[Path], *, really: bool) -> list[Path]:
    """What a container sees at the same place. A dry run names folders that don't exist yet."""
    caches = [Path(folder) for folder in cache_variables().values()]
    if really:
        for cache in caches:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
    wanted = [path.absolute() for path in [*visible, *caches] if path.exists() or not really]
    paths = {*wanted, *(path.resolve() for path in wanted)}  # a link's target too
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def mounts_for(settings: ContainerRuntime, visible: Sequence[Path], *, really: bool) -> list[Mount]:
    mounts = [Mount(path, str(path)) for path in shared_paths(visible, really=really)]
    mounts += [*map(Mount.of, settings.mounts), Mount(KEEPER, str(KEEPER), "ro")]
    return list({os.path.normpath(mount.target): mount for mount in mounts}.values())


def joined(mounts: Sequence[Mount]) -> str:
    """The list that Pyxis and Apptainer take, which has no way to quote."""
    for mount in mounts:
        if {",", ":"} & set(str(mount.source)):
            message = f"{mount.source} can't be mounted: its path holds a comma or a colon."
            raise MeasurementError("start_failed", f"{message} Move it.")
    return ",".join(map(str, mounts))


def missing_image_file(image: Location) -> list[str]:
    is_file = image.startswith(("./", "../", "~", "/")) or image.endswith((".sqsh", ".sif"))
    if is_file and "://" not in image and not image.path.exists():
        return [f"The image {image.path} does not exist. Create it, or correct `runtime.image`."]
    return []


def image_file_digest(image: Location) -> str | None:
    """Of the size and both ends, which hold the time of the build and the table of files.

    To read tens of gigabytes whole would hold up every `status`.
    """
    try:
        with image.path.open("rb") as file:
            start, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SAMPLE_BYTES))
            sample = b"%d" % size + start + file.read()
    except OSError:
        return None
    return f"sampled-sha256:{hashlib.sha256(sample).hexdigest()}"
