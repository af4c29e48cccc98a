"""How much load each variant takes, as a table and in sentences."""

from collections.abc import Iterator

from infersweep.analysis.capacity import Capacity
from infersweep.analysis.curves import LOAD_AXES
from infersweep.analysis.grid import Point, Scenario, scenario_name, short_label
from infersweep.analysis.study import Study
from infersweep.report.point_tables import heading_of
from infersweep.report.table import Row, Table, number_columns, text_columns
from infersweep.report.trust_tables import mean_figure
from infersweep.report.wording import load_words, number
from infersweep.terminal import counted, listed

_MOST_SETTINGS = 3
_COST = "cost_per_million_output_tokens"
_AT_CAPACITY = (
    "output_tokens_per_s",
    "output_tokens_per_s_per_gpu",
    "tokens_per_s_per_user",
    _COST,
)


def capacity_table(study: Study, most: int) -> Table:
    """What each search found, or where each curve bends and leaves the SLO."""
    extras = {name: heading_of(study, name) for name in _AT_CAPACITY if name in study.present}
    if study.results.tuning:  # its few trials of each setting make no curve
        return Table("Capacity", [], [])
    if study.searched:
        return _search_table(study, study.searched, extras, most)
    held = {(each.axis, each.setting, each.variant): each for each in study.capacities}

    def rows() -> Iterator[Row]:
        for curve in study.curves:
            knee, capacity = curve.knee, held.get((curve.axis, curve.setting, curve.variant))
            if cell := capacity.cell if capacity else curve.cells.get(knee or 0):
                yield [
                    curve.variant,
                    scenario_name(curve.setting),
                    "none" if knee is None else load_words(knee, LOAD_AXES[curve.axis]),
                    *[capacity_words(capacity, with_unit=True) if capacity else ""] * bool(held),
                    *(mean_figure(cell, name) for name in extras),
                ]

    titles = ["knee", *["highest load within SLO"] * bool(held), *extras.values()]
    note = f"The figures are those at the {'highest load within the SLO' if held else 'knee'}."
    columns = [*text_columns("variant", "setting"), *number_columns(*titles)]
    return Table.cut("Capacity", columns, rows(), most, note).without_idle("setting", "all")


def capacity_words(capacity: Capacity, *, with_unit: bool = False) -> str:
    """Such as `2 (up to 60)`, `≥64` or `16, on 2 of 3 repeats`."""
    load, highest = capacity.load, capacity.highest
    if load is None:
        return "unknown"
    words = load_words(load, LOAD_AXES[capacity.axis]) if with_unit else f"{load:g}"
    words = "≥" * capacity.is_lower_bound + (words if load else "none")
    if highest and highest > load:
        words += f" (up to {highest:g})"
    if capacity.told < capacity.repeats:
        words += f", on {capacity.told} of {capacity.repeats} repeats"
    return words


def capacity_sentences(study: Study) -> Iterator[str]:
    settings: dict[tuple[str, Scenario], list[Capacity]] = {}
    for capacity in study.capacities:
        settings.setdefault((capacity.axis, capacity.setting), []).append(capacity)
    if len(settings) > _MOST_SETTINGS:
        best = max(study.capacities, key=lambda capacity: capacity.load or 0)
        whose = f"{best.variant} and " * (len(study.results.variants) > 1)
        if best.load:
            yield (
                f"The highest load within the SLO is {short_label(best.axis)} "
                f"{capacity_words(best)}, with {whose}{scenario_name(best.setting)}. "
                f"That is the best of {len(settings):,} settings."
            )
        return
    for (axis, setting), found in settings.items():
        names: dict[str, list[str]] = {}
        for capacity in sorted(found, key=lambda each: (not each.load, each.load or 0)):
            names.setdefault(capacity_words(capacity), []).append(capacity.variant)
        each = [f"{words} for {listed(variants, 3)}" for words, variants in names.items()]
        loads = next(iter(names)) if len(names) == 1 else "; ".join(each)
        named = f"{short_label(axis)} " * any(capacity.load for capacity in found)
        where = f" with {scenario_name(setting)}" if setting else ""
        if loads == "none":
            yield f"No load tried{where} meets the SLO."
        else:
            yield f"The highest load within the SLO{where} is {named}{loads}."


def cost_sentences(study: Study) -> Iterator[str]:
    """What a capacity costs or, with no SLO, the least that any point does."""
    held = [capacity.cell for capacity in study.capacities if capacity.load]
    has_slo = any(point.has_slo for point in study.points)
    cells = held or [cell for cell in study.summarised if cell.meets_slo or not has_slo]
    priced = sorted(((cost, c) for c in cells if (cost := c.mean(_COST))), key=lambda pair: pair[0])
    if not priced:
        return
    cost, cell = priced[0]
    unit = f"{study.currency} per 1M output tokens"
    if held and len({capacity.setting for capacity in study.capacities}) == 1:
        if len(study.results.variants) == 1:
            yield f"At that load the cost is {number(cost)} {unit}."
        else:
            each = listed((f"{number(cost)} for {cell.variant}" for cost, cell in priced), 4)
            yield f"The cost there, in {unit}, is {each}."
        return
    whose = f" with {cell.variant}" * (len(study.results.variants) > 1)
    where = f", at {scenario_name(cell.valid[0].scenario)}" if cell.scenario else ""
    yield f"The lowest cost{' within the SLO' * has_slo} is {number(cost)} {unit}{whose}{where}."


def capacity_doubts(study: Study) -> Iterator[str]:
    def whose(group: list[Capacity]) -> str:
        first = group[0]
        setting = f" with {scenario_name(first.setting)}" if first.setting else ""
        return f"{first.variant}{setting}" + f" (and {len(group) - 1:,} more)" * (len(group) > 1)

    if bent := [each for each in study.capacities if each.not_monotone]:
        assert bent[0].not_monotone
        misses, meets = bent[0].not_monotone
        yield (
            f"The curve of {whose(bent)} is not monotone: it misses the SLO at "
            f"{short_label(bent[0].axis)} {misses:g}, yet meets it at {meets:g}. "
            "Only the loads below the first miss count."
        )
    if study.searched:
        if doubts := [
            (s, s.record.unsettled)
            for s in study.results.searches
            if s.record and s.record.unsettled
        ]:
            (first, why), count = doubts[0], counted(len(doubts), "search")
            yield f"Unsettled: {count}, such as repeat {first.repeat} of {first.variant}. {why}"
    elif unsettled := [each for each in study.capacities if each.unsettled]:
        yield f"The capacity of {whose(unsettled)} may be higher. {unsettled[0].unsettled}"


def _search_table(study: Study, axis: str, extras: dict[str, str], most: int) -> Table:
    rows = (
        [
            capacity.variant,
            scenario_name(capacity.setting),
            capacity_words(capacity),
            ", ".join(map(_found, study.compared[capacity.setting][capacity.variant].points)),
            *(mean_figure(capacity.cell, name) for name in extras),
        ]
        for capacity in study.capacities
    )
    titles = [f"highest {short_label(axis)} within SLO", "by repeat", *extras.values()]
    columns = [*text_columns("variant", "setting"), *number_columns(*titles)]
    note = "Over repeats, a capacity is the lowest that held. The figures are those at that load."
    table = Table.cut("Capacity", columns, rows, most, note, "searches/")
    return table.without_idle("setting", "all")


def _found(answer: Point) -> str:
    if not (search := answer.search):
        return answer.entry.status
    if search.best is None:
        return "unknown" if search.unsettled else "none"
    return f"{'≥' * bool(search.at_limit or search.unsettled)}{search.best:g}"
