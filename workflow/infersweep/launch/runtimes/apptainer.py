"""An Apptainer container around each process, here or in a Slurm step."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from infersweep.config.runtime import ApptainerRuntime
from infersweep.errors import MeasurementError
from infersweep.launch.model_cache import cache_variables
from infersweep.launch.process import Process, Scheduler
from infersweep.launch.runtimes import containers, keeper, steps
from infersweep.launch.runtimes.devices import gpu_overrides, pinned_cpus, require_first_node
from infersweep.launch.runtimes.runner import (
    Command,
    Runner,
    Say,
    wanted_overrides,
    with_overrides,
)
from infersweep.launch.runtimes.session import GuardedSession, tail

_GPU_FLAGS = {"nvidia": ["--nv"], "rocm": ["--rocm"], "none": []}
_NOT_INSTALLED = "`apptainer` is not on PATH. Install it, or load its module in `slurm.setup`."


class ApptainerRunner(Runner[ApptainerRuntime]):
    def check(self, scheduler: Scheduler, key: str, nodes: int) -> None:
        containers.check_mounts(self.settings, key)

    def lacks(self, program: str | None, scheduler: Scheduler) -> list[str]:
        found = containers.missing_image_file(self.settings.image)
        if scheduler == "local":  # a cluster's nodes may have what this machine has not
            found += containers.missing_sources(self.settings)
            found += [] if shutil.which("apptainer") else [_NOT_INSTALLED]
        return found

    def image_digest(self) -> str | None:
        return containers.image_file_digest(self.settings.image)

    @contextmanager
    def opened(self, session: GuardedSession, say: Say) -> Iterator[None]:
        if problems := self.lacks(None, "local"):
            raise MeasurementError("missing_runtime", " ".join(problems))
        # This also fetches an image from a registry, once and not on every rank.
        say(f"Opening {self.settings.image}")
        status, printed = session.run(Process("open", ("true",), stop_grace_s=1), math.inf)
        if status != 0:
            message = f"Apptainer can't run {self.settings.image} (exit status {status})."
            raise MeasurementError("container_failed", message, tail(printed))
        session.image_digest = self.image_digest()
        yield

    def command(self, process: Process) -> Command:
        # The home folder is mounted, and with it the user's own packages.
        changes = {"PYTHONNOUSERSITE": "1", **cache_variables(), **wanted_overrides(process)}
        around, hidden = self._around(really=True), containers.HOST_PYTHON_VARIABLES
        if self.allocation.scheduler == "slurm":
            return steps.command(self.allocation, process, changes, around, for_srun=hidden)
        require_first_node(process)
        pinned_cpus(process)
        changes |= gpu_overrides(process, with_overrides(os.environ, changes))
        tag = keeper.new_tag(process)
        return Command(
            (*around, *keeper.argv(process, tag)),
            with_overrides(os.environ, hidden),
            changes,
            keeper_tag=tag,
            keeper_orders=keeper.orders(process, changes),
        )

    def shown(self, process: Process) -> tuple[str, ...]:
        around = self._around(really=False)
        if self.allocation.scheduler == "slurm":
            return steps.argv(self.allocation, process, around)
        return (*around, *keeper.argv(process, None))

    def _around(self, *, really: bool) -> tuple[str, ...]:
        mounts = containers.joined(
            containers.mounts_for(self.settings, self.visible, really=really)
        )
        flags = _GPU_FLAGS[self.settings.gpus]
        return ("apptainer", "exec", *flags, "--bind", mounts, self.settings.image.source)
