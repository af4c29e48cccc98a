"""A block's frozen description. A cluster job works from it, whatever has been edited since."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep import __version__
from infersweep.config.experiment import ExperimentSettings, PointSettings
from infersweep.config.judging import Search
from infersweep.config.paths import FREEZING
from infersweep.errors import UsageError
from infersweep.measure.blocks import Block
from infersweep.plan.targets import Experiment, Target
from infersweep.schedulers import SCHEDULERS
from infersweep.schedulers.scheduler import Scheduler
from infersweep.secrecy import redact, replace_secrets
from infersweep.store.conditions import inherited_variables

# Secrets travel in the environment; the file holds their variables' names.
SECRET_PREFIX = "INFERSWEEP_SECRET_"


@dataclass(frozen=True)
class BlockSpec:
    id: str  # the run's id and the block's number
    block: Block
    scheduler: Scheduler
    results: Path
    run_folder: Path
    redo: frozenset[str]  # the names whose results are to be replaced
    git_commit: str | None
    git_dirty: bool | None
    driver: tuple[int, float]  # its pid and start time; a local block ends with it
    inherited: dict[str, str] = field(default_factory=inherited_variables)  # by the driver


def freeze(spec: BlockSpec, secrets: dict[str, str]) -> str:
    """Adds the variables that the block will need to `secrets`."""

    def variable_for(secret: str) -> str:
        known = [name for name, value in secrets.items() if value == secret]
        name = known[0] if known else f"{SECRET_PREFIX}{len(secrets)}_"
        secrets[name] = secret
        return name

    def frozen(target: Target) -> dict[str, Any]:
        settings = target.settings.model_dump(mode="json", context=FREEZING, exclude_unset=True)
        return {
            **vars(replace(target, written=None)),
            "settings": replace_secrets(settings, variable_for),
            "identity": replace_secrets(target.identity, variable_for),
            "search": target.search and target.search.model_dump(mode="json"),
        }

    setup = spec.scheduler.setup(spec.block)
    if redact(setup) != setup:
        setup = f'eval "${variable_for(setup)}"'
    return json.dumps(
        {
            **vars(spec),
            "scheduler": spec.scheduler.name,
            "version": __version__,
            "block": spec.block.experiment,
            "launches": [list(map(frozen, launch)) for launch in spec.block.launches],
            "is_checkup": spec.block.is_checkup,
            "tuned": (tuned := spec.block.tuned) and _frozen_experiment(tuned, frozen),
            "redo": sorted(spec.redo),
            "setup": setup,
        },
        default=str,
    )


def thaw(path: Path) -> BlockSpec:
    text = path.read_text()
    for name, secret in os.environ.items():
        if name.startswith(SECRET_PREFIX):
            text = text.replace(name, json.dumps(secret)[1:-1])
    data = json.loads(text)
    if (planned_by := data.pop("version")) != __version__:
        raise UsageError(
            f"this block was planned by infersweep {planned_by}, but this node has {__version__}"
        )
    del data["setup"]
    launches = tuple(tuple(map(_target, launch)) for launch in data.pop("launches"))
    is_checkup = data.pop("is_checkup", False)
    tuned = (frozen := data.pop("tuned", None)) and _experiment(frozen)
    return BlockSpec(
        **data
        | {
            "block": Block(data["block"], launches, is_checkup, tuned),
            "scheduler": SCHEDULERS[data["scheduler"]],
            "results": Path(data["results"]),
            "run_folder": Path(data["run_folder"]),
            "redo": frozenset(data["redo"]),
            "driver": tuple(data["driver"]),
        }
    )


def _frozen_experiment(experiment: Experiment, frozen: Callable[[Target], Any]) -> dict[str, Any]:
    options = experiment.options.model_dump(mode="json", include={"tune", "compare", "search"})
    return {
        **vars(experiment),
        "options": options,
        "targets": list(map(frozen, experiment.targets)),
    }


def _experiment(data: dict[str, Any]) -> Experiment:
    options = ExperimentSettings.model_validate(data["options"])
    return replace(
        Experiment(**data), options=options, targets=tuple(map(_target, data["targets"]))
    )


def _target(data: dict[str, Any]) -> Target:
    settings = PointSettings.model_validate(data["settings"])
    search = data["search"] and Search.model_validate(data["search"])
    return replace(Target(**data), settings=settings, search=search)
