"""Joins what engines, observers and clients describe. A dry run and a launch both use it."""

from dataclasses import replace
from pathlib import Path

from infersweep.config.datasets import Dataset
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import files_in
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Setting
from infersweep.launch.engines import ENGINES
from infersweep.launch.observers import with_profilers


def deployment_of(settings: PointSettings, where: Setting, point_folder: Path) -> Deployment:
    deployment = ENGINES[settings.server.engine].describe(settings, where)
    processes = with_profilers(deployment.processes, settings.observe.profilers, point_folder)
    return replace(deployment, processes=processes)


def tokenizer_of(settings: PointSettings) -> str:
    if chosen := settings.load.tokenizer:
        return "words" if chosen == "words" else chosen.source
    if default := ENGINES[settings.server.engine].default_tokenizer(settings.server):
        return default
    raise SettingError(
        "load.tokenizer", "this server's model gives no tokenizer; name one, or `words`"
    )


def visible_paths(settings: PointSettings, experiment_folder: Path) -> list[Path]:
    """What a container must see, at the same place as the host does."""
    paths = [experiment_folder, *(file.file for file in files_in(settings))]
    if isinstance(settings.load.dataset, Dataset):
        paths.append(settings.load.dataset.path)
    for location in (settings.server.model, settings.load.tokenizer):
        if location and location.path.exists():
            paths.append(location.path)
    return list(dict.fromkeys(paths))
