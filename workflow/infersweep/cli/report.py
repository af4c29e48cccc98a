"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from infersweep.cli.options import Experiments, ResultsFolder, Sets, Sweeps


def report(
    experiments: Experiments = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    templates: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your own templates; by default config/templates."),
    ] = None,
) -> None:
    """Write tables and reports from what has been measured. Several experiments also share one."""
    from infersweep.errors import ExitCode, UsageError
    from infersweep.pipeline import closing
    from infersweep.pipeline.request import Request
    from infersweep.pipeline.sources import read_sources
    from infersweep.pipeline.terminal import plain_console, print_error
    from infersweep.report.console import print_results
    from infersweep.report.render import render_together

    if templates and not templates.is_dir():
        raise UsageError(f"--templates {templates}: no such folder")
    request = Request.from_command_line(experiments, results, sets, sweeps)
    sources, console = read_sources(request), plain_console()
    templates = templates or closing.templates_in(request.site.root)
    gated = False
    for experiment, found in sources.found:
        page = closing.write_reports(experiment, found, templates, force=True)
        print_results(found, console)
        closing.print_warnings(found, console)
        gated |= closing.gate_fails(found, console)
        console.print(f"Report: {closing.shown(page)}")
    if len(many := [found for _, found in sources.found]) > 1:
        page = render_together(many, many[0].folder.path.parent / "report.html", templates)
        console.print(f"Report of all: {closing.shown(page)}")
    for problem in sources.mistakes:
        print_error(problem)
    if sources.mistakes or gated:
        raise typer.Exit(ExitCode.USAGE if sources.mistakes else ExitCode.GATE_FAILED)
