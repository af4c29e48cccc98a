"""Lists every command and generated file of a run, for the dry run and the preflight."""

import shlex
from collections.abc import Iterator

from infersweep.config.mistakes import located
from infersweep.config.runtime import Runtime
from infersweep.errors import MeasurementError, SettingError, UsageError
from infersweep.launch.deployment import Deployment
from infersweep.launch.process import Process
from infersweep.measure.blocks import Block, needs_of
from infersweep.measure.describing import (
    imagined_context,
    visible_paths,
)
from infersweep.measure.kinds import kind_of
from infersweep.pipeline.selection import Work
from infersweep.plan.targets import Target
from infersweep.runtimes import shown_argv
from infersweep.schedulers import SCHEDULERS
from infersweep.schedulers.scheduler import Scheduler
from infersweep.secrecy import redact
from infersweep.store.folder import ExperimentFolder
from infersweep.terminal import counted, shell_line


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
    if submission := scheduler.submission(block):
        yield f"    {shlex.join(submission)}"
    for launch in block.launches:
        yield from _Launch(launch, folder, scheduler).lines()


class _Launch:
    def __init__(
        self, targets: tuple[Target, ...], folder: ExperimentFolder, scheduler: Scheduler
    ) -> None:
        self.targets, self.folder = targets, folder
        self.settings = targets[0].settings
        needs = needs_of(self.settings)
        if scheduler.is_local and needs.nodes > 1:  # shown as it would have to be run
            scheduler = next(
                each
                for each in SCHEDULERS.values()
                if (each.runs_in_ray if needs.takes_gpus_from_ray else each.runs_steps)
            )
        self.where = imagined_context(self.settings, scheduler, folder.path)

    def lines(self) -> Iterator[str]:
        first, server = self.targets[0], self.settings.server
        yield f"    launch: {server.engine}, variant {first.variant}, repeat {first.repeat}"
        subject = kind_of(first).subject(self.settings, self.where, self.folder.run(first.name))
        if isinstance(subject, Deployment):
            for process in subject.processes:
                yield from self.process_lines(process, server.runtime, first, "      ")
            for path, content in subject.files.items():
                yield f"      file {path}:"
                yield from (f"        {line}" for line in content.splitlines())
        measured = subject.endpoint if isinstance(subject, Deployment) else subject
        for target in self.targets:
            yield f"      measure {target.title}: {target.category}/{target.name}.json"
            files = self.folder.run(target.name)
            for process, runtime in kind_of(target).describe(target, measured, files):
                yield from self.process_lines(process, runtime, target, "        ")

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
        visible = visible_paths(target.settings, self.folder.path)
        argv = redact(shown_argv(runtime, allocation, process, visible))
        yield f"{indent}  {shell_line(argv, redact(process.env))}"
