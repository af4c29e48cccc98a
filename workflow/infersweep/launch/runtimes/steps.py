"""Slurm steps."""

from infersweep.launch.process import Allocation, Process
from infersweep.launch.runtimes.runner import Command, Overrides


def argv(allocation: Allocation, process: Process) -> tuple[str, ...]:
    raise NotImplementedError


def command(allocation: Allocation, process: Process, changes: Overrides) -> Command:
    raise NotImplementedError
