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
) -> None:
    """Show what is done, missing, failed, invalid or stale, and why."""
    import json

    from infersweep.errors import ExitCode
    from infersweep.pipeline.request import Request
    from infersweep.pipeline.status import status_lines, status_of
    from infersweep.pipeline.terminal import print_error

    state = status_of(Request.from_command_line(experiments, results, sets, sweeps))
    print(json.dumps(state, indent=1) if as_json else "\n".join(status_lines(state)))
    for problem in state["mistakes"]:
        print_error(problem)
    raise typer.Exit(ExitCode.USAGE if state["mistakes"] else ExitCode.OK)
