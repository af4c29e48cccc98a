"""`merge`: other people's results, added to ours."""

from typing import Annotated

import typer

from infersweep.cli.options import ResultsFolder
from infersweep.errors import UsageError


def merge(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Results folders or git revisions; none in a git merge that stopped on dvc.lock.",
            show_default=False,
        ),
    ] = None,
    results: ResultsFolder = None,
    into: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add one experiment's results under this other name."),
    ] = None,
) -> None:
    """Add the points of other results folders or git revisions. No measurement is lost."""
    from infersweep.pipeline.merging import Merge
    from infersweep.pipeline.options import RunOptions
    from infersweep.terminal import plain_console

    merging = Merge(RunOptions.from_command_line(None, results), plain_console())
    if sources:
        merging.add(sources, into)
    elif into:
        raise UsageError("--into needs a source: the folder of the experiment to take over")
    else:
        merging.resolve_conflict()
