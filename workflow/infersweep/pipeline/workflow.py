"""What the Snakefile and its rules call."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from infersweep.errors import ExitCode, UsageError
from infersweep.launch.process import Scheduler
from infersweep.pipeline import ray, slurm
from infersweep.pipeline.project import rules_folder
from infersweep.pipeline.request import Request
from infersweep.pipeline.run import ORDERS, Run
from infersweep.pipeline.snakemake_log import hush
from infersweep.pipeline.terminal import print_error

RULES = rules_folder()
_RESULT_SHELVES = ("points", "searches", "accuracy")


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
        if self.handed_over:
            return self.handed_over
        with _exiting_on_mistakes():
            if self.workflow.touch:
                raise UsageError("--touch does nothing here: modification times decide nothing")
            request = Request.from_snakemake(self.config)
            run = Run(replace(request, only=self._files_asked_for()), self._scheduler())
            self._refuse_unknown_files(run)
            if self.workflow.executor_plugin is None or self.workflow.dryrun:
                run.choose_work()
            else:
                if not self.workflow.output_settings.verbose:
                    hush(lambda: run.interrupted)
                run.ledger.take()
                run.open()
            return run

    def _scheduler(self) -> Scheduler:
        name = getattr(self.workflow.executor_plugin, "name", "local")
        if name in ("slurm", "ray"):
            return "slurm" if name == "slurm" else "ray"
        if name not in ("local", "dryrun"):
            raise UsageError(f"the executor {name} is not supported; use local, slurm or ray")
        return "local"

    def _files_asked_for(self) -> frozenset[tuple[str, str]] | None:
        files = [Path(target).absolute() for target in self.workflow.dag_settings.targets]
        if not files or any(file.parent.name not in _RESULT_SHELVES for file in files):
            return None
        return frozenset((file.parent.parent.name, file.stem) for file in files)

    def _refuse_unknown_files(self, run: Run) -> None:
        planned = {
            run.request.results.resolve() / experiment.name / target.shelf / f"{target.name}.json"
            for experiment in (run.plan.experiments if run.request.only else ())
            for target in experiment.targets
        }
        for file in map(Path, self.workflow.dag_settings.targets if run.request.only else ()):
            if file.resolve() not in planned and not file.exists():
                raise UsageError(
                    f"{file} is no target of these experiments; `infersweep run --dry-run` lists "
                    "the missing ones"
                )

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

    def command(self, wildcards: Any) -> list[str]:
        order = ORDERS / wildcards.run / f"{wildcards.block}.json"
        command = [sys.executable, "-m", "infersweep.measure", str(order)]
        if not self.plans and (setup := json.loads(order.read_text())["setup"]):
            return ["bash", "-ec", f'{setup}\nexec "$@"', "slurm.setup", *command]
        return command

    def threads(self, wildcards: Any) -> int:
        """Locally, all of them: two launches never share a machine."""
        is_local = self.plans and self.run.scheduler == "local"
        return int(self.workflow.cores) if is_local else 1

    def priority(self, wildcards: Any) -> int:
        """In the planned order, so that a sweep cut short has whole repeats."""
        return len(self.run.blocks) - int(wildcards.block) if self.plans else 0

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        return {name: self._resource(name) for name in (*slurm.RESOURCES, *ray.RESOURCES)}

    def _resource(self, name: str) -> Callable[[Any], Any]:
        def of_block(wildcards: Any) -> Any:
            value = None
            if self.plans and self.run.scheduler != "local":
                scheduler = slurm if self.run.scheduler == "slurm" else ray
                value = scheduler.resources(self.run.blocks[wildcards.block]).get(name)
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
