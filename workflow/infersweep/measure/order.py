"""A block's frozen description. A cluster job works from it, whatever has been edited since."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep import __version__
from infersweep.config.experiment import PointSettings
from infersweep.config.judging import Search
from infersweep.config.paths import FREEZING
from infersweep.errors import UsageError
from infersweep.launch.process import Scheduler
from infersweep.measure.blocks import Block
from infersweep.plan.targets import Target
from infersweep.secrecy import redact, replace_secrets

# Secrets travel in the environment; the file holds their variables' names.
SECRET_PREFIX = "INFERSWEEP_SECRET_"


@dataclass(frozen=True)
class Order:
    id: str  # the run's id and the block's number
    block: Block
    scheduler: Scheduler
    results: Path
    run_folder: Path
    redo: frozenset[str]  # the names whose results are to be replaced
    git_commit: str | None
    git_dirty: bool | None
    driver: tuple[int, float]  # its pid and start time; a local block ends with it


def freeze(order: Order, secrets: dict[str, str]) -> str:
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
            "search": target.search and target.search.model_dump(mode="json"),
        }

    setup = "\n".join(order.block.settings.slurm.setup) if order.scheduler == "slurm" else ""
    if redact(setup) != setup:
        setup = f'eval "${variable_for(setup)}"'
    return json.dumps(
        {
            **vars(order),
            "version": __version__,
            "block": order.block.experiment,
            "launches": [list(map(frozen, launch)) for launch in order.block.launches],
            "redo": sorted(order.redo),
            "setup": setup,
        },
        default=str,
    )


def thaw(path: Path) -> Order:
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
    return Order(
        **data
        | {
            "block": Block(data["block"], launches),
            "results": Path(data["results"]),
            "run_folder": Path(data["run_folder"]),
            "redo": frozenset(data["redo"]),
            "driver": tuple(data["driver"]),
        }
    )


def _target(data: dict[str, Any]) -> Target:
    settings = PointSettings.model_validate(data["settings"])
    search = data["search"] and Search.model_validate(data["search"])
    return replace(Target(**data), settings=settings, search=search)
