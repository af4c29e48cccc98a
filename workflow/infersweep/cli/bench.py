"""`bench`."""

from typing import Annotated

import typer

from infersweep.cli.options import ResultsFolder, Sets


def bench(
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as http://127.0.0.1:8000.")],
    concurrency: Annotated[
        str | None, typer.Option(metavar="N,N", help="Streams; by default 1,8,64.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="R,R", help="Requests a second, each for 20 s.")
    ] = None,
    input_tokens: Annotated[
        str | None, typer.Option(metavar="N,N", help="Prompt length; by default 128.")
    ] = None,
    output_tokens: Annotated[
        str | None, typer.Option(metavar="N,N", help="Output length; by default 64.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the first that it lists.")
    ] = None,
    sets: Sets = None,
    results: ResultsFolder = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the experiment, and measure nothing.")
    ] = False,
) -> None:
    """Measure a running server now, with no experiment file."""
    from infersweep.cli.bench_experiment import BenchExperiment
    from infersweep.pipeline.driver import drive
    from infersweep.pipeline.options import RunOptions
    from infersweep.pipeline.run import Run
    from infersweep.schedulers import LOCAL

    amounts = {
        "concurrency": concurrency,
        "rate": rate,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
    request = RunOptions.from_command_line(None, results, sets)
    experiment = BenchExperiment(url, model, amounts, request)
    experiment.ask_server(may_fail=print_only and model is not None)
    if print_only:
        print(experiment.as_yaml(), end="")
        return
    raise typer.Exit(drive(Run(experiment.as_request(), LOCAL), LOCAL.name))
