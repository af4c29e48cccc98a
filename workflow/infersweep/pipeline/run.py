"""One run, from taking the results folder to the exit code. Snakemake runs the blocks between."""

import os
import secrets
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import psutil

from infersweep.disk import write_atomically
from infersweep.errors import ExitCode, UsageError
from infersweep.launch.process import Scheduler
from infersweep.launch.revision import git_state
from infersweep.measure.blocks import Block
from infersweep.measure.order import Order, freeze
from infersweep.pipeline import closing, preflight, ray
from infersweep.pipeline.dry_run import work_lines
from infersweep.pipeline.ledger import Ledger, RunEntry
from infersweep.pipeline.planning import plan
from infersweep.pipeline.progress import Progress
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.refresh import Refresher
from infersweep.pipeline.request import Request
from infersweep.pipeline.selection import Work, current_results, select
from infersweep.pipeline.terminal import counted, plain_console, print_error
from infersweep.pipeline.watchdog import Watchdog
from infersweep.store.folder import ExperimentFolder
from infersweep.store.results import Results

# Relative and of plain characters, since these paths go through Snakemake's patterns and shells.
ORDERS = Path(".snakemake/infersweep")
# With nothing new to show, the table of a larger sweep isn't worth the wait.
_MOST_POINTS_SHOWN_AGAIN = 500


class Run:
    def __init__(self, request: Request, scheduler: Scheduler) -> None:
        self.request, self.scheduler = request, scheduler
        self.id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.ledger = Ledger(request.results)
        self.out, self.log = plain_console(), plain_console(stderr=True)
        self.plan = plan(request)
        self.work: list[Work] = []
        self.blocks: dict[str, Block] = {}  # by number
        self.progress: Progress | None = None
        self.interrupted = False
        self.finished = False  # it wrote its reports, with no Ctrl-C, whatever its points did
        for problem in self.plan.passed_over:
            print_error(problem)

    def choose_work(self) -> None:
        self.work = select(self.plan.experiments, self.request, self.scheduler)
        blocks = [block for work in self.work for block in work.blocks]
        self.blocks = {str(number): block for number, block in enumerate(blocks, 1)}

    def show(self) -> ExitCode:
        """A dry run."""
        self.choose_work()
        described = [work_lines(work, self.scheduler) for work in self.work]
        for work, lines in zip(self.work, described, strict=True):
            self.out.print(self._overview(work), style="bold")
            self.out.file.writelines(f"{line}\n" for line in lines)
            closing.print_warnings(work.results, self.out)
        return ExitCode.USAGE if self.plan.passed_over else ExitCode.OK

    def open(self) -> None:
        """With the folder taken: leaves `blocks` ready to run, or raises UsageError."""
        self.ledger.wait_until_idle(self.log.print)
        self.ledger.forget_runs()
        for experiment in self.plan.experiments:
            ExperimentFolder(self.request.results / experiment.name).recover()
        self.choose_work()
        if lacking := preflight.lacks(self.work, self.scheduler, self.request.results):
            raise UsageError("\n".join(lacking))
        if since := Redo(self.request).since:
            self.log.print(f"going on with the --redo that began at {since}")
        for work in self.work:
            self.log.print(self._overview(work), style="bold")
            for path in work.results.corrupt:
                moved = work.results.folder.set_aside(path)
                self.log.print(f"{path} is corrupt; moved to {moved}", style="yellow")
        if self.blocks:
            closing.refuse_unused_templates(self.request.site.root)
            preflight.prepare(self.work, self.scheduler, self.log)

    def _overview(self, work: Work) -> str:
        name, total = work.experiment.name, len(work.experiment.targets)
        if not work.blocks:
            return f"{name}: nothing to measure ({counted(total, 'point')})"
        launches = sum(len(block.launches) for block in work.blocks)
        return (
            f"{name}: {len(work.targets):,} of {counted(total, 'point')} to measure, in "
            f"{counted(launches, 'launch')} ({self.scheduler})"
        )

    def marker(self, number: str) -> str:
        return f"{ORDERS}/{self.id}/{number}.done"

    def start(self) -> None:
        """Freezes the blocks, just before Snakemake runs them."""
        if not self.blocks:
            return
        names = {
            f"{self.id}-{number}": [f"{block.experiment}/{t.name}" for t in block.targets]
            for number, block in self.blocks.items()
        }
        addresses = {ray.address_of(b) for b in self.blocks.values() if self.scheduler == "ray"}
        entry = RunEntry(self.id, self.scheduler, os.getuid(), sorted(addresses), names)
        self.ledger.enter(entry)
        Redo(self.request).begin()
        self._freeze_blocks()
        # Snakemake would answer SIGTERM by waiting for whole blocks. Ending at once ends the local
        # blocks too, and leaves a cluster's to be found again.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, self._interrupt)
        total = sum(map(len, names.values()))
        watchdog = Watchdog(entry, self.log.print)
        refresher = Refresher(self._refresh_reports, shares_machine=self.scheduler == "local")

        def tick(concluded: int) -> None:
            watchdog.tick()
            refresher.tick(concluded, total)

        self.progress = Progress(self.ledger.run_folder(self.id), total, self.log, tick)
        self.progress.start()

    def _refresh_reports(self) -> None:
        for work in self.work:
            self._write_reports(work, current_results(work.experiment, self.request))

    def _write_reports(self, work: Work, results: Results) -> Path:
        templates = closing.templates_in(self.request.site.root)
        return closing.write_reports(work.experiment, results, templates)

    def _freeze_blocks(self) -> None:
        commit, dirty = git_state(self.request.site.root, [self.request.results])
        redo = {work.experiment.name: work.redo for work in self.work}
        hidden: dict[str, str] = {}
        for number, block in self.blocks.items():
            order = Order(
                id=f"{self.id}-{number}",
                block=block,
                scheduler=self.scheduler,
                results=self.request.results,
                run_folder=self.ledger.run_folder(self.id),
                redo=redo[block.experiment],
                git_commit=commit,
                git_dirty=dirty,
                driver=(os.getpid(), psutil.Process().create_time()),
            )
            write_atomically(ORDERS / self.id / f"{number}.json", freeze(order, hidden))
        os.environ.update(hidden)

    def _interrupt(self, _: int, __: FrameType | None) -> None:
        self.interrupted = True
        (self.ledger.run_folder(self.id) / "stop").touch()
        raise KeyboardInterrupt

    def finish(self) -> ExitCode:
        self.finished = not self.interrupted
        if self.progress:
            self._wind_down(self.progress)
        failed, gated = False, False
        for work in self.work:
            results = work.results
            if work.blocks or results.corrupt:
                results = current_results(work.experiment, self.request)
            try:
                report = self._write_reports(work, results)
            except (OSError, UsageError) as error:
                print_error(f"the report of {results.name} can't be written: {error}")
                failed, self.finished = True, False
                continue
            failed |= self._print_outcome(work, results)
            gated |= self.request.only is None and closing.gate_fails(results, self.out)
            self.out.print(f"Report: {closing.shown(report)}")
        if not failed:
            Redo(self.request).end()
        if self.plan.passed_over:
            print_error(f"{counted(len(self.plan.passed_over), 'file')} had mistakes; see above")
            return ExitCode.USAGE
        return ExitCode.POINT_FAILED if failed else ExitCode.GATE_FAILED if gated else ExitCode.OK

    def _wind_down(self, progress: Progress) -> None:
        """After Ctrl-C, jobs take a moment to end, and one may have been submitted meanwhile."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            (self.ledger.run_folder(self.id) / "stop").touch()
            self.ledger.cancel_jobs()
            self.ledger.wait_until_idle(lambda _: None)
        except (UsageError, OSError) as error:
            print_error(error)
            return
        finally:
            progress.stop()
        self.ledger.forget_runs()
        shutil.rmtree(ORDERS / self.id, ignore_errors=True)
        for work in self.work:
            work.results.folder.recover()

    def _print_outcome(self, work: Work, results: Results) -> bool:
        """Returns whether a point that was asked for has no new result."""
        if work.blocks or len(results.points) <= _MOST_POINTS_SHOWN_AGAIN:
            from infersweep.report.console import print_results

            print_results(results, self.out)
        closing.print_warnings(results, self.out)
        only, tried = self.request.only, {target.name for target in work.targets}
        lacking = [
            entry
            for entry in results.entries
            if only is None or (results.name, entry.name) in only
            if entry.record is None
            or (
                entry.name in tried
                and not (entry.record.provenance.block or "").startswith(self.id)
            )
        ]
        if lacking and self.interrupted:
            left = counted(len(lacking), "point")
            self.out.print(
                f"{results.name}: interrupted with {left} left; the same command goes on."
            )
        elif lacking:
            self.out.print(
                f"{results.name}: {counted(len(lacking), 'point')} failed, or did not get to run. "
                "The same command tries again; `infersweep status` gives the causes.",
                style="bold red",
            )
        return bool(lacking)
