"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from infersweep.cli import completion

Experiments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[EXPERIMENT]...",
        help="Files, folders, globs or names; by default those of config/config.yaml.",
        show_default=False,
        autocompletion=completion.experiments,
    ),
]
ResultsFolder = Annotated[
    Path | None,
    typer.Option("--results", metavar="DIR", help="The results folder; by default `results`."),
]
Profile = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="local, slurm or ray; by default config/config.yaml's.",
        autocompletion=completion.profiles,
    ),
]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATH=VALUE",
        help="Override a setting.",
        autocompletion=completion.setting_paths,
    ),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="PATH=V,V",
        help="Add or replace an axis.",
        autocompletion=completion.setting_paths,
    ),
]
