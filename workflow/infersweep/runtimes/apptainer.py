"""An Apptainer container around each process, here or in a Slurm step."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from infersweep.config.runtime import ApptainerRuntime
from infersweep.errors import MeasurementError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.process import Process
from infersweep.runtimes import containers, image_cache, keeper, steps
from infersweep.runtimes.devices import gpu_overrides, pinned_cpus, require_first_node
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import Runner, Say, wanted_overrides, with_overrides
from infersweep.runtimes.session import GuardedSession, tail

_GPU_FLAGS = {"nvidia": ["--nv"], "rocm": ["--rocm"], "none": []}
# The host's word holds on these, whatever the image says.
_FROM_HOST = re.compile(
    r"PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|PWD|TERM|LANG|TMPDIR|\w+_VISIBLE_DEVICES|(?i:\w+_proxy)"
    r"|(HF|SLURM|APPTAINER(ENV)?|SINGULARITY(ENV)?)_\w+"
)
_NOT_INSTALLED = "`apptainer` is not on PATH. Install it, or load its module in `slurm.setup`."


class ApptainerRunner(Runner[ApptainerRuntime]):
    _set_by_image: tuple[str, ...] = ()

    def check(self, key: str, nodes: int) -> None:
        containers.check_mounts(self.settings, key)

    def unmet_needs(self, program: str | None) -> list[str]:
        if self.scheduler.is_local:  # a cluster's nodes may have what this machine has not
            return self._unmet_here()
        return containers.missing_image_file(self.settings.image)

    def _unmet_here(self) -> list[str]:
        found = containers.missing_image_file(self.settings.image)
        found += containers.missing_sources(self.settings)
        return found if shutil.which("apptainer") else [*found, _NOT_INSTALLED]

    def image_digest(self) -> str | None:
        return containers.image_file_digest(Path(self._image))

    def prepare(self, say: Say) -> None:
        if "://" in (image := self.settings.image):
            image_cache.fetch(
                image,
                image_cache.cached_file(image, ".sif"),
                lambda file: ("apptainer", "pull", str(file), image),
                say,
                must=self.scheduler.is_local,
            )

    @property
    def _image(self) -> str:
        cached = image_cache.cached_file(self.settings.image, ".sif")
        return str(cached) if cached.exists() else self.settings.image.source

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        if problems := self._unmet_here():
            raise MeasurementError("missing_runtime", " ".join(problems))
        # This also fetches an image from a registry, once and not on every rank.
        say(f"Opening {self.settings.image}")
        status, printed = session.run(Process("open", ("true",), stop_grace_s=1), math.inf)
        if status != 0:
            message = f"Apptainer can't run {self.settings.image} (exit status {status})."
            raise MeasurementError("container_failed", message, tail(printed))
        self._set_by_image = self._variables_of_image()
        session.image_digest = self.image_digest()
        yield

    def _variables_of_image(self) -> tuple[str, ...]:
        """Apptainer lets the host's variables outrank those of an image that came from Docker."""
        around = self._around(really=True)
        argv = (*around[:2], "--cleanenv", *around[2:], "cat", "/proc/self/environ")
        with suppress(OSError, subprocess.TimeoutExpired):
            listed = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, check=False
            ).stdout
            names = (os.fsdecode(entry.partition(b"=")[0]) for entry in listed.split(b"\0"))
            return tuple(name for name in names if not _FROM_HOST.fullmatch(name))
        return ()

    def command(self, process: Process) -> Invocation:
        # The home folder is mounted, and with it the user's own packages.
        changes = {"PYTHONNOUSERSITE": "1", **cache_variables(), **wanted_overrides(process)}
        around = self._around(really=True)
        hidden = containers.host_variables() | dict.fromkeys(self._set_by_image)
        hidden.pop("LD_LIBRARY_PATH", None)  # Apptainer may need it, and doesn't pass it in
        if self.scheduler.runs_steps:
            return keeper.in_image(
                steps.command(self.allocation, process, changes, around, for_srun=hidden)
            )
        require_first_node(process)
        pinned_cpus(process)
        changes |= gpu_overrides(process, with_overrides(os.environ, changes))
        tag = keeper.new_tag(process)
        return keeper.in_image(
            Invocation(
                (*around, *keeper.argv(process, tag)),
                with_overrides(os.environ, hidden),
                changes,
                keeper_tag=tag,
                keeper_orders=keeper.orders(process, changes),
            )
        )

    def shown(self, process: Process) -> tuple[str, ...]:
        around = self._around(really=False)
        if self.scheduler.runs_steps:
            return steps.argv(self.allocation, process, around)
        return (*around, *keeper.argv(process, None))

    def _around(self, *, really: bool) -> tuple[str, ...]:
        mounts = containers.joined(
            containers.mounts_for(self.settings, self.visible, really=really)
        )
        flags = _GPU_FLAGS[self.settings.gpus]
        return ("apptainer", "exec", *flags, "--bind", mounts, self._image)
