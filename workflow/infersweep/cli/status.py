"""`status`."""

from typing import Annotated

import typer

from infersweep.cli.options import Experiments, ResultsFolder, Sets, Sweeps


def status(
    experiments: Experiments = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it all, as JSON.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it fresh, until the run ends.")
    ] = False,
) -> None:
    """Show what is done, missing, failed, invalid or stale, and why."""
    import json

    from infersweep.cli.status_report import status_lines, status_of
    from infersweep.errors import ExitCode
    from infersweep.pipeline.options import RunOptions
    from infersweep.terminal import print_error

    request = RunOptions.from_command_line(experiments, results, sets, sweeps)
    if watch:
        from infersweep.cli.watch import watch_status

        state = watch_status(request, as_json=as_json)
    else:
        state = status_of(request)
        print(json.dumps(state, indent=1) if as_json else "\n".join(status_lines(state)))
    for problem in state["mistakes"]:
        print_error(problem)
    raise typer.Exit(ExitCode.USAGE if state["mistakes"] else ExitCode.OK)
