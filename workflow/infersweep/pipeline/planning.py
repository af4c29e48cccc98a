"""Reads the experiments of a request, and checks all that can be checked without the machine."""

from dataclasses import dataclass
from pathlib import Path

from infersweep.analysis.gates import check_judging
from infersweep.config.document import UNSET, read_table
from infersweep.config.mistakes import Mistakes, did_you_mean, located
from infersweep.config.overrides import value_at
from infersweep.config.site import experiment_files
from infersweep.engines import ENGINES, check_server
from infersweep.errors import SettingError, UsageError
from infersweep.measure.blocks import needs_of
from infersweep.measure.describing import tokenizer_of
from infersweep.measure.kinds import kind_of
from infersweep.observers import check_profilers
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.tuning import check_tuning
from infersweep.plan.expand import expand
from infersweep.plan.identity import flatten
from infersweep.plan.targets import Experiment, Target
from infersweep.tools.foreign.convert import as_experiment


@dataclass(frozen=True)
class Plan:
    experiments: tuple[Experiment, ...]
    # The mistakes of files that were passed over: in a folder, one bad file hides no other.
    passed_over: tuple[str, ...] = ()

    def without(self, mistakes: dict[str, str], request: RunOptions) -> "Plan":
        """Passes over more experiments, by name. Raises UsageError where `plan` would."""
        named = {Path(name).resolve() for name in request.experiments}
        problems = tuple(dict.fromkeys("\n".join(mistakes.values()).splitlines()))
        bad = [each for each in self.experiments if each.name in mistakes]
        if len(bad) == len(self.experiments) or any(e.file.resolve() in named for e in bad):
            raise UsageError("\n".join(problems))
        sound = tuple(each for each in self.experiments if each.name not in mistakes)
        return Plan(sound, (*self.passed_over, *mistakes.values()))


def plan(request: RunOptions) -> Plan:
    if not request.experiments:
        raise UsageError(
            "name an experiment file, or list some under `experiments` in config/config.yaml; "
            "`infersweep init DIR` makes a project with examples"
        )
    named = {Path(name).resolve() for name in request.experiments}
    experiments: dict[str, Experiment] = {}
    problems, fatal = [], False
    given = [Path(request.experiments[0])] * (request.table is not None)
    for file in given or experiment_files(request.experiments, request.site):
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


def _read(file: Path, request: RunOptions) -> Experiment:
    table = read_table(file) if request.table is None else request.table
    table = as_experiment(table, file, request.sets) or table
    experiment = expand(table, file, request.site, request.sets, request.sweeps)
    mistakes = Mistakes()
    try:
        check_judging(experiment.options)
    except SettingError as error:
        mistakes.add(located(error, table, file))
        if experiment.options.tune:  # the checks below look its metric up
            mistakes.raise_any()
    for target in experiment.targets:
        if target.repeat == 1:
            try:
                _check(target)
            except SettingError as error:
                mistakes.add(located(error, target.written, file))
            try:
                check_tuning(experiment, target)
            except SettingError as error:
                mistakes.add(located(error, table, file))
    mistakes.raise_any()
    return experiment


def _check(target: Target) -> None:
    settings = target.settings
    check_server(settings)
    needs_of(settings)
    kind_of(target).check(target)
    check_profilers(settings, ENGINES[settings.server.engine])
    tokenizer_of(settings)
    for path in settings.control.skip_by:
        if value_at(settings, path) is UNSET and path not in target.labels:
            known = [path for path, _ in flatten(settings.model_dump(mode="json"))]
            raise SettingError("control.skip_by", f"no setting {path}{did_you_mean(path, known)}")
