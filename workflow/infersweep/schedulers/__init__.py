"""Where blocks run. A scheduler is one file, and one line of `SCHEDULERS`."""

from infersweep.errors import UsageError
from infersweep.schedulers.local import LocalScheduler
from infersweep.schedulers.ray import RayScheduler
from infersweep.schedulers.scheduler import Scheduler
from infersweep.schedulers.slurm import SlurmScheduler

LOCAL = LocalScheduler()
SCHEDULERS: dict[str, Scheduler] = {
    scheduler.name: scheduler for scheduler in (LOCAL, SlurmScheduler(), RayScheduler())
}


def scheduler_of_executor(executor: object) -> Scheduler:
    if isinstance(executor, str) and executor in SCHEDULERS:
        return SCHEDULERS[executor]
    *others, last = SCHEDULERS
    raise UsageError(f"the executor {executor} is not supported; use {', '.join(others)} or {last}")
