"""Runs a process as a step of the Slurm job that we are in."""

import shlex
import shutil
from collections.abc import Sequence

from infersweep.errors import MeasurementError
from infersweep.launch.process import Allocation, Process
from infersweep.runtimes import keeper
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import Overrides, with_overrides
from infersweep.schedulers.srun import STEP_FLAGS, srun_environment


def unmet_needs() -> list[str]:
    if shutil.which("srun"):
        return []
    return ["`srun` is not on PATH. Run on a Slurm login node, or choose another profile."]


def argv(
    allocation: Allocation, process: Process, around: Sequence[str] = (), tag: str | None = None
) -> tuple[str, ...]:
    """`around` is a container's flags for `srun`, or its command."""
    nodes = [allocation.nodes[slot.node].name for slot in process.slots]
    tasks = [len(slot.gpus or [0]) if process.task_per_gpu else 1 for slot in process.slots]
    if len(set(tasks)) == 1 and nodes == sorted(set(nodes), key=lambda name: (len(name), name)):
        layout = [
            f"--nodelist={','.join(nodes)}",
            f"--nodes={len(nodes)}",
            f"--ntasks-per-node={tasks[0]}",
        ]
    else:  # Slurm would spread the ranks evenly, and number them in its own order of nodes
        by_rank = [node for node, count in zip(nodes, tasks, strict=True) for _ in range(count)]
        layout = [f"--nodelist={','.join(by_rank)}", "--distribution=arbitrary"]
    return (
        "srun",
        *STEP_FLAGS,
        # A site's default may be one core for each task, which would starve a server.
        *(["--cpu-bind=none"] if allocation.binds_cpus else []),
        f"--job-name={process.name}",
        *layout,
        f"--ntasks={sum(tasks)}",
        f"--mpi={'pmix' if process.task_per_gpu else 'none'}",
        # A job on shared nodes may have fewer CPUs than GPUs.
        *(["--overcommit"] if max(tasks) > 1 else []),
        *(["--label"] if sum(tasks) > 1 else []),
        "--kill-on-bad-exit=1",
        *around,
        *keeper.argv(process, tag),
    )


def command(
    allocation: Allocation,
    process: Process,
    changes: Overrides,
    around: Sequence[str] = (),
    *,
    for_srun: Overrides,
) -> Invocation:
    """The keeper applies `changes`, since Slurm and images overwrite what `srun` passes on."""
    if allocation.job is None:  # without one, `srun` would submit a job of its own
        raise MeasurementError("start_failed", f"{process.name} can only run inside a Slurm job.")
    if (last := max(slot.node for slot in process.slots)) >= len(allocation.nodes):
        has = f"job {allocation.job} has {len(allocation.nodes)}"
        raise MeasurementError("start_failed", f"{process.name} needs {last + 1} nodes; {has}.")
    setup = [
        f'[ "$SLURMD_NODENAME" != {shlex.quote(node)} ] || choose_gpus {" ".join(map(str, gpus))}'
        for node, gpus in _gpus_by_node(allocation, process).items()
    ]
    if not process.task_per_gpu:  # Open MPI would take it for a rank, find no PMIx, and abort
        setup.append("unset SLURM_STEP_ID")
    tag = keeper.new_tag(process)
    return Invocation(
        argv(allocation, process, around, tag),
        with_overrides(srun_environment(), {**for_srun, "SLURM_JOB_ID": allocation.job}),
        {**changes, **gpu_note(allocation, process)},
        keeper_tag=tag,
        keeper_orders=keeper.orders(process, changes, setup),
    )


def gpu_note(allocation: Allocation, process: Process) -> dict[str, str]:
    """The record has indices into the job's GPUs, since only each node knows their numbers."""
    lists = {
        node: ",".join(map(str, gpus)) for node, gpus in _gpus_by_node(allocation, process).items()
    }
    if len(set(lists.values())) > 1:
        return {"CUDA_VISIBLE_DEVICES": " ".join(f"{node}:{gpus}" for node, gpus in lists.items())}
    return {"CUDA_VISIBLE_DEVICES": lists.popitem()[1]} if lists else {}


def _gpus_by_node(allocation: Allocation, process: Process) -> dict[str, tuple[int, ...]]:
    return {
        allocation.nodes[slot.node].name: slot.gpus
        for slot in process.slots
        if slot.gpus is not None
    }
