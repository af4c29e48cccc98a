"""`history`: the trend over all stored runs."""

from typing import Annotated

import typer

from infersweep.cli import completion
from infersweep.cli.options import ResultsFolder, Sets, Sweeps
from infersweep.errors import UsageError


def history(
    experiment: Annotated[
        str | None,
        typer.Argument(
            help="A file or a name, or a folder of results such as `imported`.",
            autocompletion=completion.experiments,
        ),
    ] = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    over: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="What tells runs apart; by default `history.over`.",
            autocompletion=completion.setting_paths,
        ),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="The figure to follow; by default `compare.metric`.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not Markdown.")] = False,
) -> None:
    """Show each scenario's trend over all stored runs, and where it changed."""
    from dataclasses import replace

    from infersweep.analysis.gates import check_metric
    from infersweep.analysis.history import Trend
    from infersweep.cli.sources import read_one_source
    from infersweep.config.history import History, check_counts_in_id
    from infersweep.pipeline.closing import templates_in
    from infersweep.pipeline.options import RunOptions
    from infersweep.report import exports
    from infersweep.report import history as shown
    from infersweep.report.templating import Templates

    request = RunOptions.from_command_line(
        [experiment] if experiment else None, results, sets, sweeps
    )
    found = read_one_source(request)
    options = found.options
    if metric is not None:
        check_metric(metric, "--metric")
        compare = options.compare.model_copy(update={"metric": metric})
        options = options.model_copy(update={"compare": compare})
    if over is not None:
        try:
            check_counts_in_id(over)
        except ValueError as error:
            raise UsageError(f"--over: {error}") from None
        options = options.model_copy(update={"history": History(over=over)})
    trend = Trend(replace(found, options=options))
    if as_json:
        typer.echo(exports.as_json(shown.history_data(trend)), nl=False)
        return
    page = Templates(templates_in(request.site.root)).fill(
        "history.md.j2",
        name=found.name,
        sentences=shown.history_sentences(trend),
        tables=[shown.changes_table(trend), shown.trend_table(trend, note=False)],
    )
    typer.echo(page.rstrip())
