"""One run, from taking the results folder to the exit code. Snakemake runs the blocks between."""

import os
import secrets
import shutil
import signal
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import psutil

from infersweep.disk import write_atomically
from infersweep.errors import ExitCode, UsageError
from infersweep.launch.revision import git_state
from infersweep.measure.blocks import Block
from infersweep.measure.spec import BlockSpec, freeze
from infersweep.pipeline import closing, preflight
from infersweep.pipeline.ledger import Ledger, RunEntry
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.planning import plan
from infersweep.pipeline.progress import Progress
from infersweep.pipeline.redo import Redo
from infersweep.pipeline.refresh import Refresher
from infersweep.pipeline.selection import Work, current_results, select
from infersweep.pipeline.tuning import lacks_answer, tuning_overview
from infersweep.plan.identity import taken_for_secrets
from infersweep.schedulers.scheduler import Scheduler, least_seconds
from infersweep.store.changes import takeover_hints
from infersweep.store.folder import ExperimentFolder
from infersweep.store.results import Results
from infersweep.terminal import counted, plain_console, print_error, shown

# Relative and of plain characters, since these paths go through Snakemake's patterns and shells.
SPECS = Path(".snakemake/infersweep")
# With nothing new to show, the table of a larger sweep isn't worth the wait.
_MOST_POINTS_SHOWN_AGAIN = 500


class Run:
    def __init__(self, request: RunOptions, scheduler: Scheduler) -> None:
        self.request, self.scheduler = request, scheduler
        self.id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.ledger = Ledger(request.results)
        self.out, self.log = plain_console(), plain_console(stderr=True)
        self.plan = plan(request)
        self.work: list[Work] = []
        self.blocks: dict[str, Block] = {}  # by number
        self.specs: dict[str, BlockSpec] = {}  # likewise, once they are frozen
        self.progress: Progress | None = None
        self.interrupted = False
        self.finished = False  # it wrote its reports, with no Ctrl-C, whatever its points did
        for problem in self.plan.passed_over:
            print_error(problem)

    def choose_work(self) -> None:
        self.work = select(self.plan.experiments, self.request, self.scheduler)
        self._number_blocks()

    def _number_blocks(self) -> None:
        blocks = [block for work in self.work for block in work.blocks]
        self.blocks = {str(number): block for number, block in enumerate(blocks, 1)}

    def open(self) -> None:
        """With the folder taken: leaves `blocks` ready to run, or raises UsageError."""
        self.ledger.wait_until_idle(self.log.print)
        self.ledger.forget_runs()
        for experiment in self.plan.experiments:
            ExperimentFolder(self.request.results / experiment.name).recover()
        self.choose_work()
        self._keep_those_that_pass(self._check_needs)
        if since := Redo(self.request).since:
            self.log.print(f"going on with the --redo that began at {since}")
        for work in self.work:
            self.log.print(self.overview(work), style="bold")
            for path in work.results.corrupt:
                moved = work.results.folder.set_aside(path)
                self.log.print(f"{path} is corrupt; moved to {moved}", style="yellow")
        if self.blocks:
            closing.refuse_unused_templates(self.request.site.root)
            self._keep_those_that_pass(lambda w: preflight.prepare([w], self.scheduler, self.log))

    def _check_needs(self, work: Work) -> None:
        if lacking := preflight.unmet_needs([work], self.scheduler, self.request.results):
            raise UsageError("\n".join(lacking))

    def _keep_those_that_pass(self, check: Callable[[Work], None]) -> None:
        """In a folder, an experiment that can't run holds back no other."""
        mistakes = {}
        for work in self.work:
            try:
                check(work)
            except UsageError as error:
                mistakes[work.experiment.name] = str(error)
        if mistakes:
            self.plan = self.plan.without(mistakes, self.request)
            for name, problem in mistakes.items():
                print_error(f"{name} is passed over: {problem}")
            self.work = [work for work in self.work if work.experiment.name not in mistakes]
            self._number_blocks()

    def overview(self, work: Work) -> str:
        name, total = work.experiment.name, len(work.experiment.targets)
        if work.results.tuning and self.request.only is None:
            return tuning_overview(work.results.tuning, name, work.blocks, self.scheduler.name)
        if not work.blocks:
            return f"{name}: nothing to measure ({counted(total, 'point')}){_secrets_note(work)}"
        launches = sum(len(block.launches) for block in work.blocks)
        return (
            f"{name}: {len(work.targets):,} of {counted(total, 'point')} to measure, in "
            f"{counted(launches, 'launch')} ({self.scheduler.name}){_secrets_note(work)}"
            + "".join(f"\n{hint}" for hint in takeover_hints(work.results.folder, work.targets))
        )

    def marker(self, number: str) -> str:
        return f"{SPECS}/{self.id}/{number}.done"

    def order(self, number: str) -> Path:
        """The file of a block's frozen description."""
        return SPECS / self.id / f"{number}.json"

    def start(self) -> None:
        """Freezes the blocks, just before Snakemake runs them."""
        if not self.blocks:
            return
        entry = self._entry()
        self.ledger.enter(entry)
        Redo(self.request).begin()
        self._freeze_blocks()
        # Snakemake would answer SIGTERM by waiting for whole blocks. Ending at once ends the local
        # blocks too, and leaves a cluster's to be found again.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, self._interrupt)
        self.progress = self._progress(entry)
        self.progress.start()

    def _entry(self) -> RunEntry:
        blocks = {f"{self.id}-{number}": block for number, block in self.blocks.items()}
        targets = [target for block in blocks.values() for target in block.promised]
        plain = {key: block for key, block in blocks.items() if not block.tuned}
        return RunEntry(
            self.id,
            self.scheduler.name,
            os.getuid(),
            sorted(set(filter(None, map(self.scheduler.address, blocks.values())))),
            {key: [f"{b.experiment}/{t.name}" for t in b.promised] for key, b in blocks.items()},
            {key: [[t.name for t in each] for each in b.launches] for key, b in plain.items()},
            {t.name: seconds for t in targets if (seconds := least_seconds(t))},
        )

    def _progress(self, entry: RunEntry) -> Progress:
        refresher = Refresher(self._refresh_reports, shares_machine=self.scheduler.is_local)
        return Progress(self.ledger.run_folder(self.id), entry, self.log, refresher.tick)

    def _refresh_reports(self) -> None:
        for work in self.work if self.request.reports else ():
            self._write_reports(work, current_results(work.experiment, self.request))

    def _write_reports(self, work: Work, results: Results) -> Path:
        templates = closing.templates_in(self.request.site.root)
        return closing.write_reports(work.experiment, results, templates)

    def _freeze_blocks(self) -> None:
        commit, dirty = git_state(self.request.site.root, [self.request.results])
        redo = {work.experiment.name: work.redo for work in self.work}
        hidden: dict[str, str] = {}
        for number, block in self.blocks.items():
            spec = self.specs[number] = BlockSpec(
                id=f"{self.id}-{number}",
                block=block,
                scheduler=self.scheduler,
                results=self.request.results,
                run_folder=self.ledger.run_folder(self.id),
                redo=redo.get(block.experiment, frozenset()),
                git_commit=commit,
                git_dirty=dirty,
                driver=(os.getpid(), psutil.Process().create_time()),
            )
            write_atomically(self.order(number), freeze(spec, hidden))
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
            if not self.request.reports:
                failed |= any(entry.record is None for entry in results.entries)
                continue
            try:
                report = self._write_reports(work, results)
            except (OSError, UsageError) as error:
                print_error(f"the report of {results.name} can't be written: {error}")
                failed, self.finished = True, False
                continue
            failed |= self._print_outcome(work, results)
            gated |= self.request.only is None and closing.gate_fails(results, self.out)
            self.out.print(f"Report: {shown(report)}")
        if self.progress and (spent := self.progress.time_spent()):
            self.out.print(spent)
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
        shutil.rmtree(SPECS / self.id, ignore_errors=True)
        for work in self.work:
            try:
                work.results.folder.recover()
            except UsageError as error:
                print_error(error)

    def _print_outcome(self, work: Work, results: Results) -> bool:
        """Returns whether a point that was asked for has no new result."""
        if work.blocks or len(results.points) <= _MOST_POINTS_SHOWN_AGAIN:
            from infersweep.report.console import print_results

            print_results(results, self.out)
        closing.print_warnings(results, self.out)
        closing.print_age(results, self.id, self.out)
        if results.tuning and self.request.only is None:
            return lacks_answer(results)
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


def _secrets_note(work: Work) -> str:
    """A setting that is taken for a secret can change without anything being measured."""
    servers = {(t.server_id, t.variant): t.settings for t in work.experiment.targets}
    if not (paths := {path for each in servers.values() for path in taken_for_secrets(each)}):
        return ""
    return (
        f"\nTaken for secrets, and so left out of ids and results: {', '.join(sorted(paths))}. "
        "If one is a setting, list its name under `not_secret`."
    )
