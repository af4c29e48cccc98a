"""What all containers share: their mounts, and the digest of an image file."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.config.paths import Location
from infersweep.config.runtime import ContainerRuntime
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.model_cache import cache_variables
from infersweep.runtimes.keeper import KEEPER

# These name the host's programs and files, which an image lacks or has its own of.
_HOST_VARIABLES = re.compile(
    r"PYTHON(PATH|HOME|STARTUP|USERBASE)|VIRTUAL_ENV|CONDA_\w+|BASH_ENV|ENV|BASH_FUNC_.*"
    r"|CC|CXX|CPP|FC|F77|F90|AR|AS|LD|(C|CXX|CPP|LD)FLAGS|CUDA(HOST)?CXX|NVCC_CCBIN"
    r"|LD_(LIBRARY_PATH|PRELOAD|RUN_PATH)|(LIBRARY|PKG_CONFIG|CMAKE_PREFIX|\w+_INCLUDE)_PATH|CPATH"
    r"|(CUDA|CUDNN|NCCL|ROCM|HIP|MPI|UCX|HPCX|NVHPC|JAVA)_(HOME|PATH|ROOT|DIR)|OPAL_PREFIX"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|TRITON_PTXAS_PATH"
)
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


def host_variables() -> dict[str, None]:
    """Overrides that keep these out, where the host's environment is passed in."""
    return dict.fromkeys(filter(_HOST_VARIABLES.fullmatch, os.environ))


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
    """The paths that a container sees at the same place. In a dry run some don't exist yet."""
    caches = [Path(folder) for folder in cache_variables().values()]
    if really:
        for cache in caches:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
    wanted = [path.absolute() for path in [*visible, *caches] if path.exists() or not really]
    paths = {*wanted, *(path.resolve() for path in wanted)}  # a link's target too
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def mounts_for(settings: ContainerRuntime, visible: Sequence[Path], *, really: bool) -> list[Mount]:
    shared = shared_paths(visible, really=really)
    mounts = [Mount(path, str(path)) for path in shared]
    for folder in sorted({each for path in visible for each in (path.absolute(), path.resolve())}):
        for source, target in sorted(set(_linked_from(folder))):
            if not any(map(target.is_relative_to, shared)):
                mounts.append(Mount(source, str(target), "ro"))
    mounts += [*map(Mount.of, settings.mounts), Mount(KEEPER, str(KEEPER), "ro")]
    return list({os.path.normpath(mount.target): mount for mount in mounts}.values())


def _linked_from(folder: Path) -> Iterator[tuple[Path, Path]]:
    """What the folder's links lead to, as in a snapshot of the hub's cache.

    Each is given on the host, and where a container will look: there the folder is no link.
    """
    links = [path for path in folder.glob("*") if path.is_symlink()]
    links += [path for path in folder.glob("*/*") if path.is_symlink()] if links else []
    for link in filter(Path.exists, links):
        on_host, inside = link, link
        while on_host.is_symlink():
            step = on_host.readlink()
            on_host = Path(os.path.normpath(on_host.parent.resolve() / step))
            inside = Path(os.path.normpath(inside.parent / step))
            if "blobs" not in on_host.parts[-3:-1]:
                yield on_host.resolve(), inside
                break
            yield on_host.parent, inside.parent  # one mount, where a model has hundreds of files


def joined(mounts: Sequence[Mount]) -> str:
    """The list that Pyxis and Apptainer take, which has no way to quote."""
    for mount in mounts:
        if {",", ":"} & set(str(mount.source)):
            message = f"{mount.source} can't be mounted: its path holds a comma or a colon."
            raise MeasurementError("start_failed", f"{message} Move it.")
    return ",".join(map(str, mounts))


def is_file(image: Location) -> bool:
    looks_so = image.startswith(("./", "../", "~", "/")) or image.endswith((".sqsh", ".sif"))
    return "://" not in image and (looks_so or image.path.exists())


def missing_image_file(image: Location) -> list[str]:
    if is_file(image) and not image.path.exists():
        return [f"The image {image.path} does not exist. Create it, or correct `runtime.image`."]
    return []


def image_file_digest(image: Path) -> str | None:
    """A digest of the size and both ends, which hold the build's time and the table of files.

    To read tens of gigabytes whole would hold up every `status`.
    """
    try:
        with image.open("rb") as file:
            start, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SAMPLE_BYTES))
            sample = b"%d" % size + start + file.read()
    except OSError:
        return None
    return f"sampled-sha256:{hashlib.sha256(sample).hexdigest()}"
