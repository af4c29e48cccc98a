"""What serves the `demand`: a sentence, a table and sizing.json."""

from dataclasses import asdict

from infersweep.analysis.curves import setting_of
from infersweep.analysis.grid import scenario_name
from infersweep.analysis.sizing import HOURS_A_MONTH, Sizing, sizings_of
from infersweep.analysis.study import Study
from infersweep.config.tuning import Demand
from infersweep.model.metrics import METRICS
from infersweep.report.exports import as_json
from infersweep.report.table import Row, Table, number_columns, text_columns
from infersweep.report.wording import ABSENT, number
from infersweep.terminal import counted

SIZING_FILE = "sizing.json"


def sizing_sentences(study: Study) -> list[str]:
    """The cheapest way for each kind of traffic."""
    if not (demand := study.results.options.demand):
        return []
    by_traffic: dict[str, list[Sizing]] = {}
    for each in sizings_of(study):
        traffic = [label for label in setting_of(each.setting) if label[0].startswith("load.")]
        by_traffic.setdefault(repr(traffic), []).extend([each] * bool(each.size))
    sentences = [
        _sentence(min(own, key=_expense), demand, study.currency)
        for own in by_traffic.values()
        if own
    ]
    return sentences[:3] or [
        f"Nothing measured is known to serve {_amount(demand)} within the SLO."
    ]


def sizing_table(study: Study, most: int) -> Table:
    if not (demand := study.results.options.demand):
        return Table("Sizing", [], [])
    sizings = sorted(sizings_of(study), key=_expense)
    cost = f"monthly cost ({study.currency})"
    titles = [f"{METRICS[demand.metric].unit} each", "replicas", "GPUs", cost]
    columns = [*text_columns("variant", "setting"), *number_columns(*titles)]
    notes = [
        "A replica is the server as it was measured, at the highest load that it sustained within "
        "the SLO. A range covers the repeats' 95% interval and the gap to the next load tried. "
        f"Nothing is added for peaks or failures, and a month has {HOURS_A_MONTH} hours."
    ]
    if not all(each.is_steady for each in sizings):
        notes.append("Some runs had no steady window, and so their whole figures count.")
    title = f"Sizing for {_amount(demand)}"
    table = Table.cut(title, columns, map(_row, sizings), most, " ".join(notes), SIZING_FILE)
    for idle, filler in (("variant", "default"), ("GPUs", ABSENT), (cost, ABSENT)):
        table = table.without_idle(idle, filler)
    return table


def sizing_json(study: Study) -> str | None:
    if not (demand := study.results.options.demand):
        return None
    rows = [asdict(each) | {"setting": dict(each.setting)} for each in sizings_of(study)]
    whole = {
        "demand": demand.model_dump(exclude_none=True),
        "simulated": "simulated" in study.origins,
    }
    return as_json(whole | {"sizings": rows})


def _expense(sizing: Sizing) -> tuple[float, ...]:
    if not (size := sizing.size):
        return (1,)
    return 0, size.monthly_cost or 0, size.gpus or 0, size.replicas, -(sizing.sustained or 0)


def _amount(demand: Demand) -> str:
    return f"{demand.amount:,g} {METRICS[demand.metric].unit}"


def _sentence(sizing: Sizing, demand: Demand, currency: str) -> str:
    assert sizing.size
    size, setting = sizing.size, scenario_name(sizing.setting) if sizing.setting else ""
    which = ", ".join(filter(None, [sizing.variant * (sizing.variant != "default"), setting]))
    parts = [
        counted(size.replicas, "replica")
        + _range(sizing, "replicas")
        + f" with {which}" * bool(which)
    ]
    parts += [counted(size.gpus, "GPU")] if size.gpus else []
    parts += (
        [f"{number(size.monthly_cost)} {currency} a month"] if size.monthly_cost is not None else []
    )
    return f"{_amount(demand)} within the SLO takes {'; '.join(parts)}."


def _row(sizing: Sizing) -> Row:
    names = [sizing.variant, scenario_name(sizing.setting)]
    if not sizing.size:
        return [*names, ABSENT, sizing.why_none or ABSENT, ABSENT, ABSENT]
    cells = [number(value) + _range(sizing, key) for key, value in vars(sizing.size).items()]
    return [*names, number(sizing.sustained), *cells]


def _range(sizing: Sizing, key: str) -> str:
    if (low := getattr(sizing.fewest, key)) is None:
        return ""
    if not sizing.most:
        return f" ({number(low)} or more; the repeats differ too much for an upper bound)"
    high = getattr(sizing.most, key)
    words = [f"{number(low)} to {number(high)}"] * (low != high)
    words += ["or fewer"] * (
        sizing.may_need_fewer and bool(sizing.fewest and sizing.fewest.replicas > 1)
    )
    return f" ({', '.join(words)})" if words else ""
