"""`runtime`: where a server or an outside client runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from infersweep.config.base import Settings, setting
from infersweep.config.paths import File, Location


class HostRuntime(Settings):
    """The programs on this machine's PATH."""

    kind: Literal["host"] = setting(..., "Picks this runtime.")


class VenvRuntime(Settings):
    """A virtual or conda environment."""

    kind: Literal["venv"] = setting(..., "Picks this runtime.")
    path: Location | None = setting(None, "An environment that exists.")
    requirements: File | None = setting(None, "A pin file to build the environment from, once.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.requirements is None):
            raise ValueError("give either `path` or `requirements`")
        return self


class Install(Settings):
    """What to install into the container, once per node, before the server starts."""

    wheel: File | None = setting(None, "A wheel to install.")
    repo: Location | None = setting(None, "A checkout to install.")
    build: bool = setting(False, "Build the checkout's wheel first, on one node.")
    cuda_architectures: str | None = setting(None, "The architectures to build for.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.wheel is None) == (self.repo is None):
            raise ValueError("give either `wheel` or `repo`")
        if self.build and self.repo is None:
            raise ValueError("`build` needs `repo`")
        if self.cuda_architectures and not self.build:
            raise ValueError("`cuda_architectures` needs `build: true`")
        return self


class ContainerRuntime(Settings):
    image: Location = setting(..., "The image's name, or its file.")
    mounts: tuple[Location, ...] = setting((), "`HOST:CONTAINER[:ro]` pairs.")

    def identity(self) -> Any:
        parts = super().identity()
        return parts | {"mounts": sorted(parts["mounts"])} if self.mounts else parts


class DockerRuntime(ContainerRuntime):
    """One Docker container per launch."""

    kind: Literal["docker"] = setting(..., "Picks this runtime.")
    gpus: Literal["nvidia", "rocm", "none"] = setting("nvidia", "The devices to pass in.")
    privileged: bool = setting(False, "Give the container all privileges.")
    user: Annotated[str, Field(pattern=r"^(root|me|\d+:\d+)$")] = setting(
        "root", "Who runs in the container: `root`, `me` or `UID:GID`.", in_id=False
    )


class PyxisRuntime(ContainerRuntime):
    """An Enroot container, through Slurm's Pyxis plugin."""

    kind: Literal["pyxis"] = setting(..., "Picks this runtime.")
    install: Install | None = setting(None, "What to install before the server starts.")


class ApptainerRuntime(ContainerRuntime):
    """An Apptainer container."""

    kind: Literal["apptainer"] = setting(..., "Picks this runtime.")
    gpus: Literal["nvidia", "rocm", "none"] = setting("nvidia", "The devices to pass in.")


Runtime = Annotated[
    HostRuntime | VenvRuntime | DockerRuntime | PyxisRuntime | ApptainerRuntime,
    Field(discriminator="kind"),
]
HOST = HostRuntime(kind="host")
