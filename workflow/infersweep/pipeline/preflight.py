"""What the missing points need of this machine and its cluster, before any GPU is held."""

import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from infersweep.config.datasets import Dataset
from infersweep.config.experiment import PointSettings
from infersweep.config.mistakes import Mistakes, located
from infersweep.config.runtime import HOST, Runtime
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch import runtimes
from infersweep.launch.engines import ENGINES
from infersweep.launch.observers import profiler_lacks, profiler_programs
from infersweep.launch.process import Scheduler
from infersweep.load import accuracy
from infersweep.load.clients import CLIENTS
from infersweep.measure.blocks import needs_of
from infersweep.measure.describing import tokenizer_of
from infersweep.pipeline import ray, slurm
from infersweep.pipeline.dry_run import work_lines
from infersweep.pipeline.selection import Work
from infersweep.plan.targets import Target

_LEAST_FREE_BYTES = 50 << 20
_SPARE_DESCRIPTORS = 64


def lacks(work: list[Work], scheduler: Scheduler, results: Path) -> list[str]:
    """Each with its remedy."""
    found: dict[str, None] = {}
    asked: set[str] = set()
    for each in work:
        for target in each.targets:
            try:
                found |= dict.fromkeys(_target_lacks(target, scheduler, asked))
            except SettingError as error:
                found[located(error, target.written, each.experiment.file)] = None
        try:
            work_lines(each, scheduler)  # whatever can't be shown can't be run
        except UsageError as error:
            found[str(error)] = None
    blocks = [block for each in work for block in each.blocks]
    if blocks and scheduler != "local":
        found |= dict.fromkeys((slurm if scheduler == "slurm" else ray).lacks(blocks))
    existing = next(folder for folder in (results, *results.parents) if folder.exists())
    if blocks and (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
        found[f"{existing} has {free >> 20} MB free; make room, or choose another folder"] = None
    return list(found)


def _target_lacks(target: Target, scheduler: Scheduler, asked: set[str]) -> Iterator[str]:
    settings, needs = target.settings, needs_of(target.settings)
    if needs.nodes > 1 and scheduler != "slurm" and not needs.takes_gpus_from_ray:
        raise SettingError(
            "cluster.gpus_per_node",
            f"the server spans {needs.nodes} nodes, which the {scheduler} profile can't give; "
            "use --profile slurm",
        )
    for key, runtime, program in _programs(target):
        if (question := repr((runtime, program, needs.nodes))) not in asked:
            asked.add(question)
            nodes = needs.nodes if key == "server.runtime" else 1
            runtimes.check_runtime(runtime, scheduler, key, nodes)
            yield from runtimes.lacks(runtime, program, scheduler)
    variable = settings.load.api_key_env
    if variable and scheduler != "ray" and not os.environ.get(variable):
        raise SettingError("load.api_key_env", f"the variable {variable} is not set; export it")
    if scheduler == "local":
        yield from profiler_lacks(settings.observe.profilers)
        streams = int(target.search.max) if target.search else settings.load.concurrency or 0
        _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < limit < streams + _SPARE_DESCRIPTORS:
            raise SettingError(
                "load.concurrency",
                f"{streams} streams need more open files than the hard limit of {limit}; raise it "
                "(`ulimit -Hn`, or `nofile` in /etc/security/limits.conf)",
            )


def _programs(target: Target) -> Iterator[tuple[str, Runtime, str | None]]:
    settings = target.settings
    server, load = settings.server, settings.load
    client = CLIENTS[load.client]
    yield "server.runtime", server.runtime, None if load.script else ENGINES[server.engine].program
    for program in profiler_programs(settings.observe.profilers):
        yield "server.runtime", server.runtime, program
    if target.shelf == "accuracy" and settings.accuracy:
        yield "accuracy.runtime", settings.accuracy.runtime, accuracy.PROGRAM
    elif client.runs_as_process and load.client != "offline":
        yield "load.runtime", load.runtime or HOST, client.program


def fetch_datasets(work: list[Work], console: Console) -> None:
    from infersweep.load.fetch import fetch

    datasets = [target.settings.load.dataset for each in work for target in each.targets]
    named = {d.path: d for d in datasets if isinstance(d, Dataset) and d.url}
    for dataset in named.values():
        fetch(dataset, console)


def prepare(work: list[Work], scheduler: Scheduler, console: Console) -> None:
    """Downloads, builds and tokenises. Raises UsageError."""
    fetch_datasets(work, console)
    mistakes, built = Mistakes(), set[str]()
    clients = {name: kind() for name, kind in CLIENTS.items()}
    for each in work:
        for target in each.targets:
            settings: PointSettings = target.settings
            try:
                for _, runtime, _ in _programs(target):
                    if repr(runtime) not in built:
                        built.add(repr(runtime))
                        runtimes.prepare_runtime(runtime, console.print, scheduler)
                clients[settings.load.client].prepare(settings.load, tokenizer_of(settings))
            except SettingError as error:
                mistakes.add(located(error, target.written, each.experiment.file))
            except (UsageError, MeasurementError) as error:
                tail = getattr(error, "log_tail", None)
                raise UsageError(f"{each.experiment.file}: {error}\n{tail or ''}".strip()) from None
    mistakes.raise_any()
