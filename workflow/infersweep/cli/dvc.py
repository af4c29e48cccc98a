"""`stage`: the commands of dvc.yaml."""

from enum import StrEnum

import typer


class Stage(StrEnum):
    DATASETS = "datasets"
    MEASURE = "measure"
    METRICS = "metrics"
    CHECK = "check"


def stage(name: Stage) -> None:
    """Run one stage of dvc.yaml."""
    from infersweep.pipeline import dvc_stages

    raise typer.Exit(dvc_stages.STAGES[name](dvc_stages.project_request()))
