"""`bisect`: the first bad value of a setting."""

from typing import Annotated

import typer

from infersweep.cli import completion
from infersweep.cli.options import Profile, ResultsFolder, Sets, Sweeps
from infersweep.errors import ExitCode

_LOG = "bisect.log"


def bisect(
    experiment: Annotated[
        str,
        typer.Argument(
            help="A file, or a name in config/experiments/.", autocompletion=completion.experiments
        ),
    ],
    over: Annotated[
        str,
        typer.Option(
            metavar="PATH=V,V",
            help="The values in order, from good to bad.",
            autocompletion=completion.setting_paths,
        ),
    ],
    profile: Profile = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    max_repeats: Annotated[
        int, typer.Option(min=3, metavar="N", help="The most launches of one value.")
    ] = 10,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try values again that were passed over.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
) -> None:
    """Find the first value of a setting, such as a build, that made the primary metric worse."""
    from infersweep.analysis.bisection import Bisection, Launch
    from infersweep.errors import printable
    from infersweep.pipeline.bisect_steps import Steps
    from infersweep.pipeline.child import RunCall
    from infersweep.pipeline.driver import scheduler_of
    from infersweep.report.bisection import BisectionReport
    from infersweep.report.exports import as_json as in_json
    from infersweep.report.wording import figure
    from infersweep.store.locks import WORK_FOLDER
    from infersweep.terminal import plain_console, shown

    folder = str(results) if results else None
    call = RunCall(
        [experiment],
        folder,
        profile,
        sets or [],
        sweeps or [],
        skip_failed=not retry_failed,
        reports=False,
    )
    request, progress = call.request, plain_console(stderr=True)
    scheduler_of(profile or request.site.profile)
    log = request.results / WORK_FOLDER / _LOG

    def note(line: str) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            file.write(line)

    steps = Steps(call, over, note)
    progress.print(f"{len(steps.values)} values; the runs' own output goes to {shown(log)}")

    for written in steps.respelt:
        progress.print(f"{written} is passed on as {float(written)}; quote it if it is a version.")

    def launch(place: int, repeat: int) -> Launch:
        progress.print(f"{steps.path}={steps.values[place]}, repeat {repeat}:", end=" ")
        figures = steps.launch(place, repeat)
        typical = steps.typical(figures)
        progress.print(figure(typical, steps.metric.name) if typical else "no figure")
        return figures

    threshold = steps.experiment.options.compare.threshold
    search = Bisection(len(steps.values), launch, threshold, max_repeats)
    verdict = search.run()
    report = BisectionReport(
        steps.path,
        steps.values,
        steps.metric,
        verdict,
        [len(made) for made in search.launches],
        steps.problems,
        [steps.names[key] for key in verdict.scenarios],
        steps.simulated,
    )
    text = in_json(report.data()) if as_json else printable("\n".join(report.sentences()))
    typer.echo(text.rstrip())
    raise typer.Exit(ExitCode.POINT_FAILED if verdict.outcome == "unclear" else ExitCode.OK)
