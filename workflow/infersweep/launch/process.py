"""Processes as engines and clients describe them, and as runtimes run them."""

import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Node:
    name: str
    address: str  # what the other nodes reach it at; loopback when there are no others
    interface: str | None = None  # the one on `cluster.subnet`


@dataclass(frozen=True)
class Allocation:
    """The machines that a block holds. The block itself runs on the first."""

    scheduler: str = "local"  # its name in `SCHEDULERS`
    nodes: tuple[Node, ...] = (Node("localhost", "127.0.0.1"),)
    job: str | None = None
    binds_cpus: bool = False  # Slurm may pin a step's tasks, unless it is told not to


@dataclass(frozen=True)
class Slot:
    """A process's share of one node."""

    node: int = 0  # an index into the allocation's nodes
    # Indices into the GPUs that the block was given there. None leaves them all visible.
    gpus: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Process:
    name: str  # unique in its launch; its log is NAME.log
    argv: tuple[str, ...]  # argv[0], `python` too, is looked up in the runtime
    env: Mapping[str, str | None] = field(default_factory=dict)  # overrides; None removes
    role: str = "server"  # server, prefill, decode, router or client
    slots: tuple[Slot, ...] = (Slot(),)  # several only with `task_per_gpu`
    # As a Slurm step, one MPI rank for each GPU of each slot, or for a slot that names none.
    task_per_gpu: bool = False
    cpus: str | None = None
    detaches: bool = False  # it may exit with 0 and leave the server running
    stop_signal: signal.Signals = signal.SIGTERM
    stop_grace_s: float = 15
    metrics_url: str | None = None
    has_partial_gauges: bool = False  # they leave out a part of what it serves


class Handle(Protocol):
    """A started process, with all that it has started in turn."""

    process: Process
    log: Path
    argv: tuple[str, ...]  # what really ran, with `srun` or a container's command before it
    env: Mapping[str, str | None]  # the overrides that were really applied

    def poll(self) -> int | None:
        """Its exit status, or None while it runs.

        A process that detaches runs for as long as anything that it started does.
        """

    def pids(self) -> list[int]:
        """Its live processes on this machine, as this machine numbers them."""

    def stop(self) -> None:
        """Signals, waits, kills. Returns once nothing of it is left; safe to call again."""


class Session(Protocol):
    """An open runtime. Closing it, or this process's death, ends all that it started."""

    image_digest: str | None

    def start(self, process: Process, log: Path) -> Handle:
        """Appends its output to `log`, without secrets. Raises MeasurementError."""

    def output(self, argv: tuple[str, ...], timeout_s: float = 60) -> str | None:
        """The output of a short command on the first node, or None if it fails or is missing."""


# Called at least five times a second while waiting. It raises MeasurementError once the point's
# time is up or its server has died.
Checkpoint = Callable[[], None]
