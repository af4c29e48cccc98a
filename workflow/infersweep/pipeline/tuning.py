"""What a run does for an experiment with `tune`. Only such a run imports the tuner."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.disk import write_if_changed
from infersweep.errors import SettingError
from infersweep.measure.blocks import Block, needs_of
from infersweep.measure.fingerprints import fingerprints_here
from infersweep.model.findings import GPUS
from infersweep.model.metrics import METRICS
from infersweep.plan.targets import Experiment, Target
from infersweep.store.gather import gather
from infersweep.store.results import Results
from infersweep.store.tuning import TUNING_FILE, TuningSummary
from infersweep.terminal import counted


def check_tuning(experiment: Experiment, target: Target) -> None:
    """Raises SettingError if this point could never win, or `demand` never be answered."""
    options, settings = experiment.options, target.settings
    if options.demand and not (
        settings.slo or settings.load.class_slos or target.category == "accuracy"
    ):
        raise SettingError("demand", "it needs an `slo` to be served within")
    if not (options.tune and (name := options.tune.metric)):
        return
    if options.gate or settings.accuracy:
        raise SettingError(
            "gate" if options.gate else "accuracy",
            "`tune` measures too few points for this; put it in the winner's own experiment",
        )
    metric = METRICS[name]
    needed = "slo" if metric.needs == "search" else metric.needs
    if needed and not (getattr(settings, needed) or (needed == "slo" and settings.load.class_slos)):
        raise SettingError("tune.metric", f"{name} needs `{needed}`")
    if GPUS in (metric.rests_on or ()) and not (needed or needs_of(settings).gpus):
        raise SettingError(
            "tune.metric",
            f"{name} needs GPUs, and this server counts none; choose another metric or, for the "
            "simulator, set cluster.gpus_per_node",
        )


def tuned_results(experiment: Experiment, results: Path) -> Results:
    """The points that were measured, and the answer. The others aren't missing: none is owed."""
    from infersweep.measure.tuner.evidence import StoredTrials
    from infersweep.measure.tuner.summary import summary_of

    evidence = StoredTrials(experiment, results)
    stored = evidence.folder.names()
    targets = tuple(target for target in evidence.targets if target.name in stored)
    gathered = gather(replace(experiment, targets=targets), results, fingerprints_here(targets))
    return replace(gathered, tuning=summary_of(evidence))


def with_final_runs(experiment: Experiment, results: Path) -> tuple[Target, ...]:
    """Its targets, and the repeats that confirmed its winners."""
    from infersweep.measure.tuner.evidence import StoredTrials

    return tuple(StoredTrials(experiment, results).targets)


def lacks_answer(results: Results) -> bool:
    return results.tuning is not None and not results.tuning.has_answer


def tuning_overview(
    tuning: TuningSummary, name: str, blocks: Sequence[Block], scheduler: str
) -> str:
    space = f"{counted(tuning.points, 'point')} on {counted(tuning.servers, 'server')}"
    if not blocks:
        return f"{name}: nothing to measure; its tuning among {space} has ended"
    return f"{name}: tuning among {space}, in {counted(len(blocks), 'job')} ({scheduler})"


def write_tuning(results: Results) -> None:
    """An unchanged file is left alone, so that DVC need not hash it again."""
    file = results.folder.path / TUNING_FILE
    if not results.tuning:
        if file.exists():
            file.unlink()
        return
    write_if_changed(file, results.tuning.model_dump_json(indent=1) + "\n")
