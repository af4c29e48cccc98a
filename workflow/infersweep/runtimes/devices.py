"""A process's share of the GPUs and CPUs."""

import os
from collections.abc import Mapping
from itertools import groupby

from infersweep.errors import MeasurementError
from infersweep.launch.process import Process


def gpu_overrides(process: Process, environment: Mapping[str, str]) -> dict[str, str]:
    """Narrows the visible GPUs to the process's own. keeper.sh does the same on other nodes.

    ROCR_VISIBLE_DEVICES is left alone: it applies first, and these two count within it.
    """
    indices = process.slots[0].gpus
    if indices is None:
        return {}
    inherited = [
        name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if name in environment
    ]
    listing = next(
        (name for name in [*inherited, "ROCR_VISIBLE_DEVICES"] if name in environment), ""
    )
    given = [gpu.strip() for gpu in environment.get(listing, "").split(",") if gpu.strip()]
    if given and indices and max(indices) >= len(given):
        raise MeasurementError(
            "too_few_gpus",
            f"{process.name} needs {max(indices) + 1} GPUs, but {listing} is"
            f" {environment[listing]}. Name more there, or lower the parallel sizes.",
        )
    if not inherited:
        chosen = [str(index) for index in indices]
    else:  # an empty list hides all GPUs on purpose
        chosen = [given[index] for index in indices if given]
    return dict.fromkeys([*inherited, "CUDA_VISIBLE_DEVICES"], ",".join(chosen))


def pinned_cpus(process: Process) -> tuple[int, ...]:
    """The kernel would silently leave out the CPUs that we may not use, so try them first."""
    if process.cpus is None:
        return ()
    wanted, own = _cpus_in(process.cpus), os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, wanted)
        granted = os.sched_getaffinity(0)
    except (OSError, OverflowError):
        granted = set()
    finally:
        os.sched_setaffinity(0, own)
    if not wanted or granted != wanted:
        raise MeasurementError(
            "bad_cpus",
            f"{process.name} can't be pinned to CPUs {process.cpus}: this job may not use them"
            f" all, or the machine has too few ({os.cpu_count()}). Change `cpus`.",
        )
    return tuple(sorted(wanted))


def kernel_cpu_list(process: Process) -> str:
    """Its `cpus` as /proc spells them, so that keeper.sh can tell whether it got them all."""
    if process.cpus is None:
        return ""
    numbered = enumerate(sorted(_cpus_in(process.cpus)))
    runs = [[cpu for _, cpu in run] for _, run in groupby(numbered, lambda at: at[1] - at[0])]
    spelt = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return ",".join(spelt) or process.cpus  # `3-1` names none, and is refused as written


def _cpus_in(listed: str) -> set[int]:
    cpus: set[int] = set()
    for part in listed.split(","):
        first, _, last = part.partition("-")
        cpus.update(range(int(first), min(int(last or first), 1 << 16) + 1))
    return cpus


def require_first_node(process: Process, remedy: str = "Use the slurm profile.") -> None:
    if process.task_per_gpu:
        problem = f"{process.name} runs as one MPI rank per GPU, which needs a Slurm step."
    elif any(slot.node != 0 for slot in process.slots):
        problem = f"{process.name} is placed on another node, which only a Slurm step can reach."
    else:
        return
    raise MeasurementError("start_failed", f"{problem} {remedy}")
