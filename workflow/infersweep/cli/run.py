"""`run` and `cancel`."""

from typing import Annotated

import typer

from infersweep.cli.options import Experiments, Profile, ResultsFolder, Sets, Sweeps


def run(
    experiments: Experiments = None,
    profile: Profile = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Show every command, and change nothing.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Go on in the background.")] = False,
    skip_failed: Annotated[
        bool, typer.Option("--skip-failed", help="Don't try points again that have failed.")
    ] = False,
    redo: Annotated[
        list[str] | None,
        typer.Option(metavar="WHICH", help="Measure again: all, invalid, stale, an id or PATH=V."),
    ] = None,
) -> None:
    """Measure the points that are missing, and write the report."""
    from infersweep.cli.dry_run import show
    from infersweep.pipeline.driver import drive, scheduler_of
    from infersweep.pipeline.options import RunOptions
    from infersweep.pipeline.run import Run

    request = RunOptions.from_command_line(
        experiments, results, sets, sweeps, redo=tuple(redo or ()), skip_failed=skip_failed
    )
    profile = profile or request.site.profile
    planned = Run(request, scheduler_of(profile))
    raise typer.Exit(show(planned) if dry_run else drive(planned, profile, detach=detach))


def cancel(results: ResultsFolder = None) -> None:
    """End the run on a results folder, and its cluster jobs. Finished points stay."""
    from infersweep.pipeline.ledger import Ledger
    from infersweep.pipeline.options import RunOptions
    from infersweep.terminal import counted, plain_console

    console = plain_console()
    ledger = Ledger(RunOptions.from_command_line(None, results).results)
    had_driver = ledger.end_driver()
    jobs = ledger.cancel_jobs()
    if not (had_driver or jobs):
        console.print(f"Nothing is running on {ledger.results}.")
        return
    ledger.wait_until_idle(lambda _: None)
    ended = ["the run"] * had_driver + [counted(len(jobs), "cluster job")] * bool(jobs)
    console.print(f"Ended {' and '.join(ended)}. Running again measures the rest.")
