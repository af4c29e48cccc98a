"""Shows what a run would do, down to each command and generated file. Writes nothing."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.mistakes import located
from infersweep.config.runtime import HOST, Runtime
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch.deployment import Setting
from infersweep.launch.endpoint import Endpoint, OfflineEngine
from infersweep.launch.engines import ENGINES
from infersweep.launch.process import Allocation, Node, Process, Scheduler
from infersweep.launch.runtimes import shown_argv
from infersweep.load import accuracy
from infersweep.load.client import LoadJob
from infersweep.load.clients import CLIENTS
from infersweep.measure.blocks import Block, needs_of
from infersweep.measure.describing import deployment_of, tokenizer_of, visible_paths
from infersweep.pipeline.selection import Work
from infersweep.pipeline.slurm import sbatch_flags
from infersweep.pipeline.terminal import counted
from infersweep.plan.targets import Target
from infersweep.secrecy import redact
from infersweep.store.folder import ExperimentFolder

_FIRST_IMAGINED_PORT = 20_000


def imagined_setting(
    settings: PointSettings, scheduler: Scheduler = "local", folder: Path = Path("RESULTS")
) -> Setting:
    """Nodes, ports and the launch's name are only known once it runs."""
    needs = needs_of(settings)
    if needs.nodes > 1:
        interface = "INTERFACE" if settings.cluster.subnet else None
        nodes = tuple(Node(f"NODE{n}", f"NODE{n}", interface) for n in range(needs.nodes))
    else:
        nodes = (Node("NODE0", "127.0.0.1"),)
    ports, experiment = itertools.count(_FIRST_IMAGINED_PORT), ExperimentFolder(folder)
    return Setting(
        Allocation(scheduler, nodes, None if scheduler == "local" else "JOB"),
        experiment.launch("LAUNCH"),
        experiment.scratch("LAUNCH"),
        lambda count: list(itertools.islice(ports, count)),
    )


def work_lines(work: Work, scheduler: Scheduler) -> list[str]:
    """Raises UsageError for a launch that can't be described under this scheduler."""
    lines: list[str] = []
    for block in work.blocks:
        try:
            lines += _block_lines(block, work.results.folder, scheduler)
        except SettingError as error:
            raise UsageError(
                located(error, block.targets[0].written, work.experiment.file)
            ) from None
        except MeasurementError as error:
            raise UsageError(f"{work.experiment.file}: {error}") from None
    return lines


def _block_lines(block: Block, folder: ExperimentFolder, scheduler: Scheduler) -> Iterator[str]:
    needs = block.needs
    each = " each" * (needs.nodes > 1)
    yield f"  block: {counted(needs.nodes, 'node')}, {counted(needs.gpus_per_node, 'GPU')}{each}"
    if scheduler == "slurm":
        yield f"    sbatch {shlex.join(sbatch_flags(block))}"
    for launch in block.launches:
        yield from _Launch(launch, folder, scheduler).lines()


class _Launch:
    def __init__(
        self, targets: tuple[Target, ...], folder: ExperimentFolder, scheduler: Scheduler
    ) -> None:
        self.targets, self.folder = targets, folder
        self.settings = targets[0].settings
        needs = needs_of(self.settings)
        if scheduler == "local" and needs.nodes > 1:  # shown as it would have to be run
            scheduler = "ray" if needs.takes_gpus_from_ray else "slurm"
        self.where = imagined_setting(self.settings, scheduler, folder.path)

    def lines(self) -> Iterator[str]:
        first, server = self.targets[0], self.settings.server
        yield f"    launch: {server.engine}, variant {first.variant}, repeat {first.repeat}"
        subject: Endpoint | OfflineEngine
        if self.settings.load.client == "offline":
            subject = ENGINES[server.engine].describe_offline(self.settings, self.where)
        else:
            deployment = deployment_of(self.settings, self.where, self.folder.run(first.name))
            subject = deployment.endpoint
            for process in deployment.processes:
                yield from self.process_lines(process, server.runtime, first, "      ")
            for path, content in deployment.files.items():
                yield f"      file {path}:"
                yield from (f"        {line}" for line in content.splitlines())
        for target in self.targets:
            yield f"      measure {target.title}: {target.shelf}/{target.name}.json"
            for process, runtime in self.client_processes(target, subject):
                yield from self.process_lines(process, runtime, target, "        ")

    def client_processes(
        self, target: Target, subject: Endpoint | OfflineEngine
    ) -> list[tuple[Process, Runtime]]:
        settings, files = target.settings, self.folder.run(target.name)
        tokenizer, load = tokenizer_of(settings), settings.load
        if target.shelf == "accuracy" and settings.accuracy and isinstance(subject, Endpoint):
            scoring = accuracy.describe(settings.accuracy, subject, tokenizer, files)
            return [(scoring, settings.accuracy.runtime)]
        runtime = settings.server.runtime if load.client == "offline" else load.runtime or HOST
        job = LoadJob(load, target.repeat, tokenizer, subject, files)
        return [(process, runtime) for process in CLIENTS[load.client]().describe(job)]

    def process_lines(
        self, process: Process, runtime: Runtime, target: Target, indent: str
    ) -> Iterator[str]:
        allocation = self.where.allocation
        places = [
            allocation.nodes[slot.node].name
            + (f" GPUs {','.join(map(str, slot.gpus))}" if slot.gpus else "")
            for slot in process.slots
        ]
        yield f"{indent}{process.name} on {'; '.join(places)}:"
        env = redact(process.env)
        words = [f"{name}={shlex.quote(text)}" for name, text in env.items() if text is not None]
        if unset := [name for name, text in env.items() if text is None]:
            words.insert(0, "env " + " ".join(f"-u {name}" for name in unset))
        visible = visible_paths(target.settings, self.folder.path)
        argv = redact(shown_argv(runtime, allocation, process, visible))
        yield f"{indent}  {' '.join([*words, shlex.join(argv)])}"
