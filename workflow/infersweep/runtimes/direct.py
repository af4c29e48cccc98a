"""What the runtimes share whose command is an ordinary program on each node."""

import os
import sys
from dataclasses import replace

from infersweep.launch.process import Process
from infersweep.runtimes import steps
from infersweep.runtimes.devices import gpu_overrides, pinned_cpus, require_first_node
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import (
    Overrides,
    Runner,
    SettingsT,
    wanted_overrides,
    with_overrides,
)


class DirectRunner(Runner[SettingsT]):
    def activation(self, process: Process) -> Overrides:
        """The changes to the environment that this runtime itself needs."""
        return {}

    def resolved(self, process: Process, *, must_exist: bool) -> tuple[str, ...]:
        """The argument list, with its program looked up."""
        raise NotImplementedError

    def command(self, process: Process) -> Invocation:
        argv = self.resolved(process, must_exist=True)
        overrides = wanted_overrides(process)
        changes = with_activation(self.activation(process), overrides)
        if self.scheduler.runs_steps:
            in_step = steps.command(
                self.allocation,
                replace(process, argv=argv),
                changes,
                for_srun={"INFERSWEEP_PYTHON": sys.executable},
            )
            return replace(in_step, overrides=overrides | steps.gpu_note(self.allocation, process))
        require_first_node(process)
        environment = with_overrides(os.environ, changes)
        gpus = gpu_overrides(process, environment)
        return Invocation(argv, environment | gpus, overrides | gpus, cpus=pinned_cpus(process))

    def shown(self, process: Process) -> tuple[str, ...]:
        argv = self.resolved(process, must_exist=False)
        if self.scheduler.runs_steps:
            return steps.argv(self.allocation, replace(process, argv=argv))
        return argv


def with_activation(activation: Overrides, overrides: Overrides) -> Overrides:
    """The user's variables win, but a runtime's PATH is already built on theirs."""
    return {**activation, **overrides, **{n: v for n, v in activation.items() if n == "PATH"}}


def search_path(process: Process) -> str:
    return process.env.get("PATH") or os.environ.get("PATH", os.defpath)
