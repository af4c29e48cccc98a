"""What an experiment needs and this machine lacks. Starts, builds and downloads nothing."""

import os
import shutil
from collections.abc import Iterator

from infersweep.launch.ports import is_free
from infersweep.measure.blocks import needs_of
from infersweep.measure.fingerprints import uses_this_machine
from infersweep.observers.cards import all_cards, visible_cards
from infersweep.pipeline import preflight
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.planning import plan
from infersweep.pipeline.selection import Work, select
from infersweep.schedulers.scheduler import Scheduler
from infersweep.terminal import counted, plain_console


def examine(request: RunOptions, scheduler: Scheduler) -> bool:
    console, planned = plain_console(), plan(request)
    healthy = not planned.passed_over
    for problem in planned.passed_over:
        console.print(problem, style="red")
    for work in select(planned.experiments, request, scheduler):
        lacking = [
            *preflight.unmet_needs([work], scheduler, request.results),
            *_more(work, scheduler),
        ]
        if not lacking:
            lacking += preflight.unmet_versions([work], scheduler)
            lacking += scheduler.refusals(work.blocks)
        lacking = list(dict.fromkeys(lacking))
        healthy &= not lacking
        name = f"{work.experiment.name} ({scheduler.name})"
        if lacking:
            console.print(f"{name}: {counted(len(lacking), 'thing')} to mend", style="bold red")
            console.print("\n".join(f"  - {lack}" for lack in lacking))
        elif scheduler.is_local:
            console.print(f"{name}: programs, GPUs, open-file limit and disk are in order")
        else:
            console.print(f"{name}: cluster, environments and disk are in order, as seen from here")
    return healthy


def _more(work: Work, scheduler: Scheduler) -> Iterator[str]:
    """Lacks that a run doesn't refuse: an engine may have a CPU build, a port may become free."""
    for target in work.targets:
        server = target.settings.server
        for dataset in target.settings.load.datasets:
            if not dataset.bytes or dataset.path.exists():
                continue
            folder = next(parent for parent in dataset.path.parents if parent.exists())
            if shutil.disk_usage(folder).free < dataset.bytes:
                yield f"{dataset.name} needs {dataset.bytes >> 20} MB in {folder}; make room"
        if not scheduler.is_local:
            continue
        if server.port and not is_free(server.port):
            yield f"port {server.port} is taken; stop its program, or leave out server.port"
        needs = needs_of(target.settings)
        has = len(all_cards() if (visible := visible_cards(os.environ)) is None else visible)
        if uses_this_machine(server) and needs.gpus_per_node > has:
            yield (
                f"a server needs {counted(needs.gpus_per_node, 'GPU')}, and this machine shows "
                f"{has}; check the driver (nvidia-smi, amd-smi), or use --profile slurm or ray"
            )
