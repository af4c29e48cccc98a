"""What an experiment needs and this machine lacks. Starts, builds and downloads nothing."""

import os
import shutil
from collections.abc import Iterator

from infersweep.config.datasets import Dataset
from infersweep.launch.observers.cards import all_cards, visible_cards
from infersweep.launch.ports import is_free
from infersweep.launch.process import Scheduler
from infersweep.measure.blocks import needs_of
from infersweep.measure.fingerprints import uses_this_machine
from infersweep.pipeline import preflight
from infersweep.pipeline.planning import plan
from infersweep.pipeline.request import Request
from infersweep.pipeline.selection import Work, select
from infersweep.pipeline.terminal import counted, plain_console


def examine(request: Request, scheduler: Scheduler) -> bool:
    console, planned = plain_console(), plan(request)
    healthy = not planned.passed_over
    for problem in planned.passed_over:
        console.print(problem, style="red")
    for work in select(planned.experiments, request, scheduler):
        lacking = [*preflight.lacks([work], scheduler, request.results), *_more(work, scheduler)]
        lacking = list(dict.fromkeys(lacking))
        healthy &= not lacking
        name = f"{work.experiment.name} ({scheduler})"
        if lacking:
            console.print(f"{name}: {counted(len(lacking), 'thing')} to mend", style="bold red")
            console.print("\n".join(f"  - {lack}" for lack in lacking))
        elif scheduler == "local":
            console.print(f"{name}: programs, GPUs, open-file limit and disk are in order")
        else:
            console.print(f"{name}: cluster, environments and disk are in order, as seen from here")
    return healthy


def _more(work: Work, scheduler: Scheduler) -> Iterator[str]:
    """Lacks that a run doesn't refuse: an engine may have a CPU build, a port may become free."""
    for target in work.targets:
        server, dataset = target.settings.server, target.settings.load.dataset
        if isinstance(dataset, Dataset) and dataset.bytes and not dataset.path.exists():
            folder = next(parent for parent in dataset.path.parents if parent.exists())
            if shutil.disk_usage(folder).free < dataset.bytes:
                yield f"{dataset.name} needs {dataset.bytes >> 20} MB in {folder}; make room"
        if scheduler != "local":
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
