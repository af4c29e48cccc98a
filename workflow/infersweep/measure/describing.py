"""Joins what engines, observers and clients describe. A dry run and a launch both use it."""

import itertools
from dataclasses import replace
from functools import cache
from pathlib import Path

from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import files_in
from infersweep.engines import ENGINES, known_errors
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, LaunchContext
from infersweep.launch.process import Allocation, Node
from infersweep.load.workloads.tokenizer import (
    SERVER,
    NoTokenizerFileError,
    name_of,
    open_tokenizer,
)
from infersweep.measure.blocks import needs_of
from infersweep.observers import with_profilers
from infersweep.schedulers import LOCAL
from infersweep.schedulers.scheduler import Scheduler
from infersweep.store.folder import ExperimentFolder

_FIRST_IMAGINED_PORT = 20_000


def imagined_context(
    settings: PointSettings, scheduler: Scheduler = LOCAL, folder: Path = Path("RESULTS")
) -> LaunchContext:
    """Nodes, ports and the launch's name are only known once it runs."""
    needs = needs_of(settings)
    if needs.nodes > 1:
        interface = "INTERFACE" if settings.cluster.subnet else None
        nodes = tuple(Node(f"NODE{n}", f"NODE{n}", interface) for n in range(needs.nodes))
    else:
        nodes = (Node("NODE0", "127.0.0.1"),)
    ports, experiment = itertools.count(_FIRST_IMAGINED_PORT), ExperimentFolder(folder)
    return LaunchContext(
        Allocation(scheduler.name, nodes, None if scheduler.is_local else "JOB"),
        experiment.launch("LAUNCH"),
        experiment.scratch("LAUNCH"),
        lambda count: list(itertools.islice(ports, count)),
    )


def deployment_of(settings: PointSettings, where: LaunchContext, point_folder: Path) -> Deployment:
    deployment = ENGINES[settings.server.engine].describe(settings, where)
    processes = with_profilers(deployment.processes, settings.observe.profilers, point_folder)
    return replace(deployment, processes=processes, known_errors=known_errors(settings.server))


def tokenizer_of(settings: PointSettings) -> str:
    if chosen := settings.load.tokenizer:
        if chosen == SERVER and settings.load.client != "builtin":
            raise SettingError("load.tokenizer", "only the built-in client can do without a file")
        return name_of(chosen)
    if default := ENGINES[settings.server.engine].default_tokenizer(settings.server):
        return default
    raise SettingError(
        "load.tokenizer", "this server's model gives no tokenizer; name one, or `words`"
    )


def usable_tokenizer(settings: PointSettings) -> str:
    """The server's counts stand in where the model, left to itself, gives no tokenizer.json."""
    source, engine = tokenizer_of(settings), ENGINES[settings.server.engine]
    if settings.load.tokenizer or settings.load.client != "builtin":
        return source
    return SERVER if _is_lacking(source, engine.model_is_only_a_name) else source


@cache
def _is_lacking(source: str, is_only_a_name: bool) -> bool:
    """A model that we would load, and that can't be found at all, is a mistake to tell now."""
    try:
        open_tokenizer(source)
    except SettingError as error:
        return is_only_a_name or isinstance(error, NoTokenizerFileError)
    return False


def visible_paths(settings: PointSettings, experiment_folder: Path) -> list[Path]:
    """What a container must see, at the same place as the host does."""
    paths = [experiment_folder, *(file.file for file in files_in(settings))]
    paths += [dataset.path for dataset in settings.load.datasets]
    for location in (settings.server.model, settings.load.tokenizer):
        if location and location.path.exists():
            paths.append(location.path)
    return list(dict.fromkeys(paths))
