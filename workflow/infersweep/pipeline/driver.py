"""`infersweep run`: opens a run, and has the packaged workflow carry it out."""

import os
import sys
from contextlib import redirect_stderr
from io import StringIO

from infersweep.config.document import read_table
from infersweep.errors import ExitCode, UsageError
from infersweep.pipeline.project import profile_file, shipped
from infersweep.pipeline.run import Run
from infersweep.schedulers import LOCAL, scheduler_of_executor
from infersweep.schedulers.scheduler import Scheduler
from infersweep.startup import load_numpy_without_threads, put_off
from infersweep.terminal import plain_console, shown

DETACHED_LOG = "detached.log"


def scheduler_of(profile: str) -> Scheduler:
    file = profile_file(profile)
    executor = read_table(file).get("executor", LOCAL.name)
    try:
        return scheduler_of_executor(executor)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def drive(run: Run, profile: str, *, detach: bool = False) -> int:
    load_numpy_without_threads()
    run.ledger.take()
    # Mistakes are better told before leaving, but an earlier run's jobs may take hours.
    if detach and run.ledger.active_jobs():
        _detach(run)
        detach = False
    run.open()
    if not run.blocks:
        return run.finish()
    if detach:
        _detach(run)
    return _snakemake(run, profile)


def _snakemake(run: Run, profile: str) -> int:
    with put_off("pandas"):  # the Slurm plugin imports it for a report that is seldom asked for
        from snakemake.cli import args_to_api, parse_args

    from infersweep.pipeline.snakemake_log import hush
    from infersweep.pipeline.workflow import Pipeline

    Pipeline.handed_over = run
    argv = ["--snakefile", shipped() / "Snakefile", "--profile", profile_file(profile)]
    argv += ["--workflow-profile", profile_file("default")]
    with redirect_stderr(notes := StringIO()):  # it names the profiles, as the run has already
        try:
            parser, arguments = parse_args(list(map(str, argv)))
        except SystemExit:
            raise UsageError(f"Snakemake refuses the profile: {notes.getvalue()[-400:]}") from None
    if not arguments.verbose:
        hush(lambda: run.interrupted)
    args_to_api(arguments, parser)  # the workflow's last handler exits
    return ExitCode.POINT_FAILED


def _detach(run: Run) -> None:
    """Returns in a copy of this process that no terminal owns. It keeps the folder's lock."""
    log = run.ledger.work / DETACHED_LOG
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    sys.stdout.flush()
    left, leaving = os.pipe()
    if os.fork():
        os.close(leaving)
        os.read(left, 1)
        run.out.print(
            f"Running in the background. `infersweep status` shows how far it is, `infersweep "
            f"cancel` ends it, and its output goes to {shown(log)}"
        )
        sys.stdout.flush()
        os._exit(ExitCode.OK)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    run.out, run.log = plain_console(), plain_console(stderr=True)
    run.ledger.sign()
    os.close(leaving)
