"""`compare`: two folders of results, old against new."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from infersweep.errors import ExitCode, UsageError
from infersweep.model.judgement import Verdict


def compare(
    old: Annotated[Path, typer.Argument(help="A results folder, or one experiment's folder.")],
    new: Annotated[Path, typer.Argument(help="The folder to judge against it.")],
    metric: Annotated[
        str | None, typer.Option(help="The primary metric; by default the new experiment's.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The smallest change that matters, such as 0.02.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="VERDICT", help="Exit with 3 on this verdict; by default `worse`."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not Markdown.")] = False,
    templates: Annotated[
        Path | None, typer.Option(help="A folder of templates that override ours.")
    ] = None,
) -> None:
    """Compare two folders of results. Prints Markdown, and exits with 3 on a regression."""
    from infersweep.analysis.gates import check_metric
    from infersweep.config.judging import Gate
    from infersweep.report.changes import changes_between
    from infersweep.report.templating import Templates
    from infersweep.store.gather import experiment_folders, gather_folder

    if metric is not None:
        check_metric(metric, "--metric")
    if threshold is not None and not 0 <= threshold < 1:
        raise UsageError("--threshold: expected a share from 0 to below 1, such as 0.02 for 2%")
    verdicts = [word.strip() for words in fail_on or ["worse"] for word in words.split(",")]
    if unknown := [word for word in verdicts if word not in get_args(Verdict)]:
        raise UsageError(f"--fail-on: expected {', '.join(get_args(Verdict))}, not {unknown[0]!r}")
    filler, sides = Templates(templates), []
    for path in (old, new):
        if not (folders := experiment_folders(path)):
            raise UsageError(
                f"{path} holds no results; name a results folder, or one experiment's inside it"
            )
        sides.append([gather_folder(folder) for folder in folders])
    given = {"metric": metric, "threshold": threshold}
    overrides = {key: value for key, value in given.items() if value is not None}
    gate = Gate.model_validate({"fail_on": verdicts})
    changes = changes_between(sides[0], sides[1], overrides, gate)
    typer.echo((changes.as_json() if as_json else changes.as_markdown(filler)).rstrip())
    if changes.failures:
        raise typer.Exit(ExitCode.GATE_FAILED)
