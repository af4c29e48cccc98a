"""What the missing points need of this machine and its cluster, before any GPU is held."""

import os
import resource
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from infersweep import runtimes
from infersweep.config.experiment import PointSettings
from infersweep.config.headers import headers_to_send
from infersweep.config.load import Load
from infersweep.config.mistakes import Mistakes, located
from infersweep.engines import ENGINES
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch import weights
from infersweep.measure.blocks import needs_of
from infersweep.measure.describing import tokenizer_of, usable_tokenizer
from infersweep.measure.kinds import kind_of
from infersweep.measure.kinds.kind import Program
from infersweep.observers import profiler_programs, unmet_by_profilers
from infersweep.pipeline.commands import work_lines
from infersweep.pipeline.selection import Work
from infersweep.plan.targets import Target
from infersweep.schedulers.scheduler import Scheduler
from infersweep.tools.clients import CLIENTS

_LEAST_FREE_BYTES = 50 << 20
_SPARE_DESCRIPTORS = 64


def unmet_needs(work: list[Work], scheduler: Scheduler, results: Path) -> list[str]:
    """Each with its remedy."""
    found: dict[str, None] = {}
    asked: set[str] = set()
    for each in work:
        for target in each.targets:
            try:
                found |= dict.fromkeys(_unmet_for_target(target, scheduler, asked))
            except SettingError as error:
                found[located(error, target.written, each.experiment.file)] = None
        try:
            work_lines(each, scheduler)  # whatever can't be shown can't be run
        except UsageError as error:
            found[str(error)] = None
        if each.blocks and (closed := each.results.folder.unwritable()):
            found[f"{closed} can't be written to; correct its owner or mode"] = None
    blocks = [block for each in work for block in each.blocks]
    if blocks:
        found |= dict.fromkeys(scheduler.unmet_needs(blocks))
    existing = next(folder for folder in (results, *results.parents) if folder.exists())
    if blocks and (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
        found[f"{existing} has {free >> 20} MB free; make room, or choose another folder"] = None
    return list(found)


def _unmet_for_target(target: Target, scheduler: Scheduler, asked: set[str]) -> Iterator[str]:
    settings, needs = target.settings, needs_of(target.settings)
    if needs.nodes > 1 and not scheduler.runs_steps and not needs.takes_gpus_from_ray:
        raise SettingError(
            "cluster.gpus_per_node",
            f"the server spans {needs.nodes} nodes, which the {scheduler.name} profile can't give; "
            "use --profile slurm",
        )
    for key, runtime, program in _programs(target):
        if (question := repr((runtime, program, needs.nodes))) not in asked:
            asked.add(question)
            nodes = needs.nodes if key == "server.runtime" else 1
            runtimes.check_runtime(runtime, scheduler.name, key, nodes)
            yield from runtimes.unmet_needs(runtime, program, scheduler.name)
    if scheduler.passes_environment:
        check_variables(settings.load)
    if scheduler.is_local:
        yield from unmet_by_profilers(settings.observe.profilers)
        streams = int(target.search.max) if target.search else settings.load.concurrency or 0
        _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < limit < streams + _SPARE_DESCRIPTORS:
            raise SettingError(
                "load.concurrency",
                f"{streams} streams need more open files than the hard limit of {limit}; raise it "
                "(`ulimit -Hn`, or `nofile` in /etc/security/limits.conf)",
            )


def check_variables(load: Load) -> None:
    if load.api_key_env and not os.environ.get(load.api_key_env):
        problem = f"the variable {load.api_key_env} is not set; export it"
        raise SettingError("load.api_key_env", problem)
    for part in load.parts:
        headers_to_send(part.headers)


def _programs(target: Target) -> Iterator[Program]:
    settings = target.settings
    server, load = settings.server, settings.load
    yield "server.runtime", server.runtime, None if load.script else ENGINES[server.engine].program
    for program in profiler_programs(settings.observe.profilers):
        yield "server.runtime", server.runtime, program
    yield from kind_of(target).programs(settings)


def fetch_datasets(work: list[Work], console: Console) -> None:
    from infersweep.load.fetch import fetch

    datasets = [
        d for each in work for target in each.targets for d in target.settings.load.datasets
    ]
    named = {d.path: d for d in datasets if d.url}
    for dataset in named.values():
        fetch(dataset, console)


def prepare_runtimes(targets: Iterable[Target], scheduler: Scheduler, console: Console) -> None:
    """Only the servers' environments and images. Raises UsageError."""
    runtimes_used = {repr(t.settings.server.runtime): t.settings.server.runtime for t in targets}
    for runtime in runtimes_used.values():
        try:
            runtimes.prepare_runtime(runtime, console.print, scheduler.name)
        except MeasurementError as error:
            raise UsageError(f"{error}\n{error.log_tail or ''}".strip()) from None


def prepare(work: list[Work], scheduler: Scheduler, console: Console) -> None:
    """Downloads, builds and tokenises. Raises UsageError."""
    fetch_datasets(work, console)
    mistakes, built = Mistakes(), set[str]()
    told = set[str]()
    clients = {name: kind() for name, kind in CLIENTS.items()}
    for each in work:
        for target in each.targets:
            settings: PointSettings = target.settings
            try:
                for _, runtime, _ in _programs(target):
                    if repr(runtime) not in built:
                        built.add(repr(runtime))
                        runtimes.prepare_runtime(runtime, console.print, scheduler.name)
                named, tokenizer = tokenizer_of(settings), usable_tokenizer(settings)
                if tokenizer != named and named not in told:
                    told.add(named)
                    console.print(
                        f"No tokenizer.json can be had for {named}, so lengths follow the "
                        "server's own counts. load.tokenizer names another."
                    )
                clients[settings.load.client].prepare(settings.load, tokenizer)
                if target.server_id not in built:
                    built.add(target.server_id)
                    for model in ENGINES[settings.server.engine].hub_models(settings.server):
                        if repr(model) not in built:
                            built.add(repr(model))
                            weights.download(model, console.print)
            except SettingError as error:
                mistakes.add(located(error, target.written, each.experiment.file))
            except (UsageError, MeasurementError) as error:
                tail = getattr(error, "log_tail", None)
                raise UsageError(f"{each.experiment.file}: {error}\n{tail or ''}".strip()) from None
    mistakes.raise_any()
    if lacking := unmet_versions(work, scheduler):
        raise UsageError("\n".join(lacking))


def unmet_versions(work: list[Work], scheduler: Scheduler) -> list[str]:
    blocks = [block for each in work for block in each.blocks]
    found = [scheduler.unmet_versions(block, runtimes.installed_version) for block in blocks]
    return list(dict.fromkeys(lack for lacks in found for lack in lacks))
