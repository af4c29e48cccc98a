"""Reads the experiments of a request, and checks all that can be checked without the machine."""

from dataclasses import dataclass
from pathlib import Path

from infersweep.analysis.gates import check_judging
from infersweep.config.document import UNSET, read_table
from infersweep.config.mistakes import Mistakes, did_you_mean, located
from infersweep.config.overrides import value_at
from infersweep.config.site import experiment_files
from infersweep.errors import SettingError, UsageError
from infersweep.foreign.convert import as_experiment
from infersweep.launch.engines import ENGINES, check_server
from infersweep.launch.observers import check_profilers
from infersweep.load import accuracy
from infersweep.load.clients import CLIENTS
from infersweep.measure.blocks import needs_of
from infersweep.measure.describing import tokenizer_of
from infersweep.pipeline.dry_run import imagined_setting
from infersweep.pipeline.request import Request
from infersweep.plan.expand import expand
from infersweep.plan.identity import flatten
from infersweep.plan.targets import Experiment, Target


@dataclass(frozen=True)
class Plan:
    experiments: tuple[Experiment, ...]
    # The mistakes of files that were passed over: in a folder, one bad file hides no other.
    passed_over: tuple[str, ...] = ()


def plan(request: Request) -> Plan:
    if not request.experiments:
        raise UsageError(
            "name an experiment file, or list some under `experiments` in config/config.yaml; "
            "`infersweep init DIR` makes a project with examples"
        )
    named = {Path(name).resolve() for name in request.experiments}
    experiments: dict[str, Experiment] = {}
    problems, fatal = [], False
    for file in experiment_files(request.experiments, request.site):
        try:
            experiment = _read(file, request)
        except UsageError as error:
            problems.append(str(error))
            fatal |= file.resolve() in named
            continue
        # Folded, since some file systems can't tell the two folders apart.
        if (
            twin := experiments.setdefault(experiment.name.casefold(), experiment)
        ) is not experiment:
            raise UsageError(
                f"{twin.file} and {file} are both named {experiment.name}; give one a `name`"
            )
    if fatal or not experiments:
        raise UsageError("\n".join(problems) or f"{request.experiments[0]}: no file matches")
    return Plan(tuple(experiments.values()), tuple(problems))


def _read(file: Path, request: Request) -> Experiment:
    table = read_table(file)
    table = as_experiment(table, file, request.sets) or table
    experiment = expand(table, file, request.site, request.sets, request.sweeps)
    mistakes = Mistakes()
    try:
        check_judging(experiment.outline)
    except SettingError as error:
        mistakes.add(located(error, table, file))
    for target in experiment.targets:
        if target.repeat == 1:
            try:
                _check(target)
            except SettingError as error:
                mistakes.add(located(error, target.written, file))
    mistakes.raise_any()
    return experiment


def _check(target: Target) -> None:
    settings = target.settings
    check_server(settings)
    needs_of(settings)
    CLIENTS[settings.load.client]().check(settings.load)
    check_profilers(settings)
    tokenizer_of(settings)
    if settings.accuracy:
        accuracy.check(settings.accuracy)
    if settings.load.client == "offline":
        if settings.accuracy or target.search:
            key = "accuracy" if settings.accuracy else "load.client"
            raise SettingError(key, "`offline` starts no server to score, or to search on")
        ENGINES[settings.server.engine].describe_offline(settings, imagined_setting(settings))
    launch_key = ENGINES[settings.server.engine].launch_key
    heaviest = target.probe(target.search.max).settings if target.search else settings
    if launch_key(settings) != launch_key(heaviest) and settings.server.restart != "point":
        raise SettingError(
            "server.restart", "this server is set up for one load, so a search needs `point`"
        )
    for path in settings.control.skip_by:
        if value_at(settings, path) is UNSET and path not in target.labels:
            known = [path for path, _ in flatten(settings.model_dump(mode="json"))]
            raise SettingError("control.skip_by", f"no setting {path}{did_you_mean(path, known)}")
