"""`init`, `doctor` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from infersweep.cli.options import Experiments, Profile, ResultsFolder, Sets, Sweeps


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a project folder, where `snakemake --profile local` and `dvc repro` work."""
    import shlex

    from infersweep.cli.init import create_project

    create_project(folder)
    print(f"Made {folder}. To measure its demo experiment:\n")
    print(f"  cd {shlex.quote(str(folder))}\n  snakemake --profile local")


def doctor(
    experiments: Experiments = None,
    profile: Profile = None,
    results: ResultsFolder = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    submit: Annotated[
        bool, typer.Option("--submit", help="Also check the cluster's nodes, with a small job.")
    ] = False,
) -> None:
    """Check that this machine has what an experiment needs, and say how to mend each lack."""
    from infersweep.cli.doctor import examine
    from infersweep.errors import ExitCode, UsageError
    from infersweep.pipeline.driver import drive, scheduler_of
    from infersweep.pipeline.options import RunOptions

    request = RunOptions.from_command_line(experiments, results, sets, sweeps, redo=("all",))
    profile = profile or request.site.profile
    scheduler = scheduler_of(profile)
    if submit and scheduler.is_local:
        raise UsageError("--submit checks a cluster's nodes; add --profile slurm or --profile ray")
    if not examine(request, scheduler):
        raise typer.Exit(ExitCode.POINT_FAILED)
    if submit:
        from infersweep.pipeline.checkup import Checkup

        raise typer.Exit(drive(Checkup(request, scheduler), profile))
    if not scheduler.is_local:
        print("With --submit, a small job checks the nodes themselves.")


def schema(
    markdown: Annotated[bool, typer.Option("--markdown", help="As the reference page.")] = False,
) -> None:
    """Print the JSON Schema of experiment files, for an editor."""
    from infersweep.config.reference import json_schema, reference_page

    print(reference_page() if markdown else json_schema(), end="")
