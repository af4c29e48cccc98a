"""What `tune` makes of a sweep: the axes to choose among, and a search's loads as points."""

import math
from dataclasses import replace

from infersweep.config.document import YamlTable
from infersweep.config.judging import Search
from infersweep.config.load import LEVELS, WITH_LEVEL
from infersweep.config.mistakes import did_you_mean, origin_of
from infersweep.errors import UsageError
from infersweep.plan.axes import MAX_POINTS, paths_set, scenarios
from infersweep.plan.targets import Experiment

VARIANT = "variant"  # the variants, as an axis


def as_tuned(experiment: Experiment, table: YamlTable) -> Experiment:
    """With `tune.metric` and `tune.over` written out, the latter as the points' labels."""
    options, targets = experiment.options, experiment.targets
    if not (tune := options.tune):
        return experiment
    labels, chosen = _axes(table["sweep"])
    if search := options.search:
        loads = _loads_of(search)
        if (count := len(targets) * len(loads)) > MAX_POINTS:
            raise UsageError(
                f"{table.origins['search']}: search: {count:,} points to tune among; the limit is "
                f"{MAX_POINTS:,}. Raise search.tolerance"
            )
        searches = [target for target in targets if target.search]
        others = [target for target in targets if not target.search]
        targets = (*(each.probe(load) for each in searches for load in loads), *others)
        labels[search.over] = [search.over]
        chosen.append(search.over)
    if tune.over is not None:
        for name in (name for name in tune.over if name not in labels):
            hint = did_you_mean(name, labels) or f"; the axes are {', '.join(labels)}"
            raise UsageError(
                f"{origin_of(table, ['tune', 'over'])}: tune.over: no axis {name}{hint}"
            )
        chosen = [label for name in tune.over for label in labels[name]]
        if search and search.over not in chosen:
            chosen.append(search.over)
    written_out = {
        "over": tuple(dict.fromkeys(chosen)),
        "metric": tune.metric or options.compare.metric,
    }
    options = options.model_copy(update={"tune": tune.model_copy(update=written_out)})
    return replace(experiment, options=options, targets=targets)


def _axes(sweep: YamlTable) -> tuple[dict[str, list[str]], list[str]]:
    """The labels that each name stands for, and those that are chosen among by default."""
    labels, chosen = {"variants": [VARIANT], VARIANT: [VARIANT]}, [VARIANT]
    for axis in sweep:
        rows = scenarios(sweep.only([axis]))
        own = list(dict.fromkeys(label for row in rows for label, _ in row.labels))
        labels |= {label: [label] for label in own} | {axis: own}
        paths = paths_set(rows)
        free = (*LEVELS, *WITH_LEVEL) if paths.keys() & LEVELS else ()
        traffic = [p for p in paths if p.startswith("load.") and not p.startswith(free)]
        for label in own:
            is_name = "." not in label and label != "hardware"
            if not any(is_name or path.startswith(label) for path in traffic):
                chosen.append(label)
    return labels, chosen


def _loads_of(search: Search) -> list[float]:
    """Every load that the search could probe, so that the two share their points."""
    loads, spans = {search.min, search.max}, [(search.min, search.max)]
    while spans and len(loads) <= MAX_POINTS:
        low, high = spans.pop()
        middle = between(low, high, whole=search.over == "load.concurrency")
        if high > low * (1 + search.tolerance) and low < middle < high:
            loads.add(middle)
            spans += [(low, middle), (middle, high)]
    return sorted(loads)


def between(low: float, high: float, *, whole: bool) -> float:
    """A search's next probe."""
    middle = math.sqrt(low * high)
    return max(round(middle), low + 1) if whole else float(f"{middle:.4g}")
