"""What every `srun` that is called from inside a Slurm job shares."""

import os
from collections.abc import Sequence

STEP_FLAGS = ("--overlap", "--export=ALL", "--quiet")
FINDS_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME", "SLURM_JWT")
# Of the variables that Slurm gives a job, `srun` reads many as options: a task count, a CPU
# binding. Those that describe the job would make a step of ours repeat or refuse to start.
_KEPT = (*FINDS_SLURM, "SLURM_JOB_ID")


def srun_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("SLURM_", "SRUN_"))
    }


def once_on_each(job: str, nodes: Sequence[str]) -> tuple[str, ...]:
    """What goes before a command of infersweep's own."""
    count = len(nodes)
    return (
        *("srun", f"--jobid={job}", *STEP_FLAGS, "--mpi=none", f"--nodelist={','.join(nodes)}"),
        *(f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"),
    )
