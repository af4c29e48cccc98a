"""`init`, `doctor` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from infersweep.cli.options import Experiments, Profile, ResultsFolder, Sets, Sweeps


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a project folder, where `snakemake --profile local` and `dvc repro` work."""
    import shlex

    from infersweep.pipeline.project import create_project

    create_project(folder)
    print(f"Made {folder}. To measure its demo experiment:\n")
    print(f"  cd {shlex.quote(str(folder))}\n  snakemake --profile local")


def doctor(
    experiments: Experiments = None,
    profile: Profile = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
) -> None:
    """Check that this machine has what an experiment needs, and say how to mend each lack."""
    from infersweep.errors import ExitCode
    from infersweep.pipeline.doctor import examine
    from infersweep.pipeline.driver import scheduler_of
    from infersweep.pipeline.request import Request

    request = Request.from_command_line(experiments, results, sets, sweeps, redo=("all",))
    healthy = examine(request, scheduler_of(profile or request.site.profile))
    raise typer.Exit(ExitCode.OK if healthy else ExitCode.POINT_FAILED)


def schema(
    markdown: Annotated[bool, typer.Option("--markdown", help="As the reference page.")] = False,
) -> None:
    """Print the JSON Schema of experiment files, for an editor."""
    from infersweep.config.reference import json_schema, reference_page

    print(reference_page() if markdown else json_schema(), end="")
