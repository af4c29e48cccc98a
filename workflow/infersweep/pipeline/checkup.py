"""`doctor --submit`: a run whose blocks check their machines, in a results folder of its own."""

import shutil
from dataclasses import replace

from infersweep.config.cluster import slurm_minutes
from infersweep.disk import cache_folder, write_atomically
from infersweep.errors import ExitCode
from infersweep.measure.blocks import Block, needs_of
from infersweep.measure.checkup import CACHE_MARK, Check
from infersweep.measure.events import EventReader
from infersweep.pipeline import preflight
from infersweep.pipeline.ledger import RunEntry
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.progress import Progress
from infersweep.pipeline.run import Run
from infersweep.plan.targets import Target
from infersweep.schedulers.scheduler import Scheduler
from infersweep.store.locks import WORK_FOLDER
from infersweep.terminal import counted, plain_console

_MINUTES = 15  # a short job fits into a busy queue's gaps
_STYLES = {"ok": "", "lacking": "red", "unknown": "yellow"}


class Checkup(Run):
    def __init__(self, request: RunOptions, scheduler: Scheduler) -> None:
        results = request.results / WORK_FOLDER / "checkup"
        super().__init__(replace(request, results=results, redo=()), scheduler)

    def open(self) -> None:
        """One job for all experiments that ask the same of the scheduler."""
        self.ledger.wait_until_idle(self.log.print)
        self.ledger.forget_runs()
        self.choose_work()
        groups: dict[object, dict[object, Target]] = {}
        for target in (target for work in self.work for target in work.targets):
            settings, needs = target.settings, needs_of(target.settings)
            same_job = settings.cluster, self.scheduler.job_key(settings, needs)
            server = repr((settings.server.engine, settings.server.runtime))
            kept = groups.setdefault(same_job, {}).setdefault(server, target)
            if _size(target) > _size(kept):
                groups[same_job][server] = target
        blocks = [
            Block("checkup", tuple((_brief(t),) for t in group.values()), is_checkup=True)
            for group in groups.values()
        ]
        self.blocks = {str(number): block for number, block in enumerate(blocks, 1)}
        preflight.prepare_runtimes([t for b in blocks for t in b.targets], self.scheduler, self.log)
        write_atomically(cache_folder() / CACHE_MARK, "", durable=False)
        self.log.print(f"checking the nodes with {counted(len(blocks), 'small job')}")

    def _progress(self, entry: RunEntry) -> Progress:
        unseen = plain_console()
        unseen.quiet = True
        return Progress(self.ledger.run_folder(self.id), entry, unseen, lambda *_: None)

    def finish(self) -> ExitCode:
        events = list(EventReader(self.ledger.run_folder(self.id)).news())
        self.work = []
        if self.progress:
            self._wind_down(self.progress)
        checks = []
        for block in (spec.id for spec in self.specs.values()):
            own = [event for name, event in events if name == block]
            for event in own:
                if event["kind"] == "checked":
                    checks.append(Check(event["subject"], event["outcome"], event["text"]))
                elif event["kind"] == "failed":
                    told = f"{event['error']}\n{event['log_tail'] or ''}".strip()
                    checks.append(Check("job", "lacking", told))
            if not any(event["kind"] in ("ended", "failed") for event in own):
                checks.append(Check("job", "lacking", "it didn't come to its end; see its log"))
        for check in dict.fromkeys(checks):
            text = check.text.replace("\n", "\n      | ")
            self.out.print(
                f"  {check.outcome:8}{check.subject}: {text}", style=_STYLES[check.outcome]
            )
        if any(check.outcome == "lacking" for check in checks):
            return ExitCode.POINT_FAILED
        shutil.rmtree(self.request.results, ignore_errors=True)
        return ExitCode.OK


def _size(target: Target) -> tuple[int, int]:
    needs = needs_of(target.settings)
    return needs.nodes, needs.gpus_per_node


def _brief(target: Target) -> Target:
    slurm = target.settings.slurm
    minutes = min(slurm_minutes(slurm.time) or _MINUTES, _MINUTES) if slurm.time else None
    brief = slurm.model_copy(update={"time": minutes and str(minutes)})
    return replace(target, settings=target.settings.model_copy(update={"slurm": brief}))
