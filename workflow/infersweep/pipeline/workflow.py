"""What the Snakefile and its rules call."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from infersweep.errors import ExitCode, UsageError
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.project import rules_folder
from infersweep.pipeline.run import SPECS, Run
from infersweep.pipeline.snakemake_log import hush
from infersweep.plan.targets import CATEGORIES
from infersweep.schedulers import LOCAL, SCHEDULERS, scheduler_of_executor
from infersweep.schedulers.scheduler import Scheduler
from infersweep.schedulers.slurm import SlurmScheduler
from infersweep.store.tuning import TUNING_FILE
from infersweep.terminal import print_error

RULES = rules_folder()


@contextmanager
def _exiting_on_mistakes() -> Iterator[None]:
    try:
        yield
    except (UsageError, OSError) as error:
        print_error(error)
        sys.exit(ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.POINT_FAILED)


class Pipeline:
    # `infersweep run` has opened its run by the time that it calls Snakemake.
    handed_over: ClassVar[Run | None] = None

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow, self.config = workflow, config
        self.plans = workflow.is_main_process  # a cluster job works from its frozen order alone

    @cached_property
    def run(self) -> Run:
        """Made when the first rule asks: only then does Snakemake know executor and targets."""
        run = self.handed_over or self._new_run()
        if getattr(self.workflow.executor_plugin, "name", None) == SlurmScheduler.name:
            from infersweep.pipeline.slurm_executor import executor_for

            # Not in the profile, so that every project has it, whenever it was made.
            self.workflow.executor_plugin.executor = executor_for(run)
        return run

    def _new_run(self) -> Run:
        with _exiting_on_mistakes():
            if self.workflow.touch:
                raise UsageError("--touch does nothing here: modification times decide nothing")
            request = RunOptions.from_snakemake(self.config)
            run = Run(replace(request, only=self._files_asked_for()), self._scheduler())
            self._refuse_unknown_files(run)
            self._keep_tunings_asked_for(run)
            if self.workflow.executor_plugin is None or self.workflow.dryrun:
                run.choose_work()
            else:
                if not self.workflow.output_settings.verbose:
                    hush(lambda: run.interrupted)
                run.ledger.take()
                run.open()
                self._outdate_tunings(run)
            return run

    def _scheduler(self) -> Scheduler:
        name = getattr(self.workflow.executor_plugin, "name", LOCAL.name)
        return LOCAL if name == "dryrun" else scheduler_of_executor(name)

    def _files_asked_for(self) -> frozenset[tuple[str, str]] | None:
        files = [Path(target).absolute() for target in self.workflow.dag_settings.targets]
        if not files or any(file.parent.name not in CATEGORIES for file in files):
            return None
        return frozenset((file.parent.parent.name, file.stem) for file in files)

    def _refuse_unknown_files(self, run: Run) -> None:
        planned = {
            run.request.results.resolve()
            / experiment.name
            / target.category
            / f"{target.name}.json"
            for experiment in (run.plan.experiments if run.request.only else ())
            for target in experiment.targets
        }
        for file in map(Path, self.workflow.dag_settings.targets if run.request.only else ()):
            if file.resolve() not in planned and not file.exists():
                raise UsageError(
                    f"{file} is no target of these experiments; `infersweep run --dry-run` lists "
                    "the missing ones"
                )

    def _keep_tunings_asked_for(self, run: Run) -> None:
        files = [Path(target).resolve() for target in self.workflow.dag_settings.targets]
        if not files or any(file.name != TUNING_FILE for file in files):
            return
        results = run.request.results.resolve()
        tuned = {results / e.name / TUNING_FILE: e for e in run.plan.experiments if e.options.tune}
        for file in (file for file in files if file not in tuned):
            raise UsageError(f"{file} is no target: its experiment has no `tune`, or isn't named")
        run.plan = replace(
            run.plan, experiments=tuple(tuned[file] for file in dict.fromkeys(files))
        )

    def _outdate_tunings(self, run: Run) -> None:
        """Snakemake runs nothing for a target that exists. The points hold all that it says."""
        asked = {Path(target).resolve() for target in self.workflow.dag_settings.targets}
        for work in run.work:
            if (file := work.results.folder.path.resolve() / TUNING_FILE) in asked:
                file.unlink(missing_ok=True)

    def all_markers(self, _: Any) -> list[str]:
        return list(map(self.run.marker, self.run.blocks)) if self.plans else []

    @cached_property
    def _marker_by_target(self) -> dict[tuple[str, str], str]:
        return {
            (block.experiment, target.name): self.run.marker(number)
            for number, block in self.run.blocks.items()
            for target in block.targets
        }

    def marker_if_missing(self, wildcards: Any) -> list[str]:
        experiment = Path(wildcards.folder).name
        marker = self._marker_by_target.get((experiment, wildcards.name))
        return [marker] if marker else []

    def earlier_markers(self, wildcards: Any) -> list[str]:
        """Those that a block waits for."""
        if not (self.plans and (own := self.run.blocks[wildcards.block]).stage):
            return []
        return [
            self.run.marker(number)
            for number, block in self.run.blocks.items()
            if block.experiment == own.experiment and block.stage < own.stage
        ]

    def tuning_markers(self, wildcards: Any) -> list[str]:
        name = Path(wildcards.folder).name
        return [self.run.marker(n) for n, b in self.run.blocks.items() if b.experiment == name]

    def command(self, wildcards: Any) -> list[str]:
        spec = SPECS / wildcards.run / f"{wildcards.block}.json"
        return [sys.executable, "-m", "infersweep.measure", str(spec)]

    def threads(self, wildcards: Any) -> int:
        """Locally, all of them: two launches never share a machine."""
        is_local = self.plans and self.run.scheduler.is_local
        return int(self.workflow.cores) if is_local else 1

    def priority(self, wildcards: Any) -> int:
        """In the planned order, so that a sweep cut short has whole repeats."""
        return len(self.run.blocks) - int(wildcards.block) if self.plans else 0

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        names = [name for scheduler in SCHEDULERS.values() for name in scheduler.resource_names]
        return {name: self._resource(name) for name in names}

    def _resource(self, name: str) -> Callable[[Any], Any]:
        def of_block(wildcards: Any) -> Any:
            value = None
            if self.plans:
                value = self.run.scheduler.resources(self.run.blocks[wildcards.block]).get(name)
            # Snakemake wants a number here. The plugin takes 0 for "don't ask".
            return value or 0 if name == "mem_mb" else value

        return of_block

    def start(self) -> None:
        with _exiting_on_mistakes():
            self.run.start()

    def finish(self) -> None:
        """Exits, so that the exit code is ours and not Snakemake's."""
        with _exiting_on_mistakes():
            sys.exit(self.run.finish())
