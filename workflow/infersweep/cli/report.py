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
    from infersweep.cli.sources import read_sources, stored_runs_instead
    from infersweep.errors import ExitCode, UsageError
    from infersweep.pipeline import closing
    from infersweep.pipeline.options import RunOptions
    from infersweep.report.console import print_results
    from infersweep.report.render import render_together
    from infersweep.terminal import plain_console, print_error, shown

    if templates and not templates.is_dir():
        raise UsageError(f"--templates {templates}: no such folder")
    request = RunOptions.from_command_line(experiments, results, sets, sweeps)
    sources, console = read_sources(request), plain_console()
    templates = templates or closing.templates_in(request.site.root)
    gated, many = False, []
    for experiment, planned in sources.found:
        if runs := experiment and stored_runs_instead(planned, request):
            over = runs.options.history.over
            console.print(
                f"{runs.name}: showing the latest stored runs, by {over}. `--set {over}=VALUE` "
                "picks one, and `infersweep history` follows them all."
            )
        many.append(found := runs or planned)
        page = closing.write_reports(None if runs else experiment, found, templates, force=True)
        print_results(found, console)
        closing.print_warnings(found, console)
        gated |= closing.gate_fails(found, console)
        console.print(f"Report: {shown(page)}")
    if len(many) > 1:
        page = render_together(many, many[0].folder.path.parent / "report.html", templates)
        console.print(f"Report of all: {shown(page)}")
    for problem in sources.mistakes:
        print_error(problem)
    if sources.mistakes or gated:
        raise typer.Exit(ExitCode.USAGE if sources.mistakes else ExitCode.GATE_FAILED)
