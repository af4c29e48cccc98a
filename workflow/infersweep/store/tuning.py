"""tuning.json: a tuning's answer. It is worked out from the points, and written with the report."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from infersweep.model.judgement import Verdict
from infersweep.model.records import SCHEMA_VERSION

TUNING_FILE = "tuning.json"

TuningOutcome = Literal[
    "switch",  # the leader is named, and the verdict says how sure that is
    "only",  # the leader meets the SLO, and the baseline doesn't
    "keep",  # the baseline is as good as any
    "none",  # nothing meets the SLO; the nearest is named
]


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)  # most runs never make one


class Spending(_Part):
    gpu_hours: float | None = None
    hours: float | None = None
    launches: int | None = None


class Interval(_Part):
    """95%, over repeats. One repeat gives none."""

    value: float
    low: float | None = None
    high: float | None = None


class Finalist(_Part):
    settings: dict[str, Any]
    point: str  # the name of its first repeat
    value: Interval | None  # of the metric: over its fresh repeats, or else in its trial
    repeats: int  # the fresh ones that `value` rests on
    meets_slo: bool | None  # None if it is unknown, or there is no SLO


class AxisEffect(_Part):
    """By the tuner's model, with the other axes at the winner's values and at the best load."""

    axis: str
    matters: bool | None  # None: too little was measured to tell
    worst: Any = None  # the value that would lose most
    loss: float | None = None  # as a share of the winner's figure; 1 if it can't meet the SLO
    unfit: list[Any] = []  # the values with which no server started
    untried: list[Any] = []


class Milestone(_Part):
    gpu_hours: float  # spent by the end of a trial
    best: float | None  # the best figure within the SLO by then, in a trial: partly luck


class Winner(_Part):
    scenario: dict[str, Any]
    settings: dict[str, Any]  # every axis, with the load's level; empty if nothing has a figure
    verdict: Verdict  # of these against the baseline
    meets_slo: bool | None
    outcome: TuningOutcome
    named: Finalist | None = None
    # The baseline or, if that is kept, the best of the others.
    rival: Finalist | None = None
    ratio: Interval | None = None  # the challenger's figure over the baseline's, in pairs
    problems: list[str] = []  # why it misses the SLO, or the baseline does
    command: str | None = None  # the server's, as it ran
    experiment: str | None = None  # YAML that measures this point alone
    axes: list[AxisEffect] = []
    progress: list[Milestone] = []


class Unfit(_Part):
    settings: dict[str, Any]
    at: Literal["start", "load"]
    cause: str | None
    error: str


class TuningSummary(_Part):
    schema_version: int = SCHEMA_VERSION
    metric: str
    # `settled`: more is unlikely to pay. `failed`: no trial gave a figure.
    state: Literal["settled", "out of budget", "unfinished", "failed"]
    simulated: bool
    points: int
    servers: int
    over: list[str]
    measured: int  # whole first repeats, whoever measured them
    stopped_early: int
    unknown: int  # trials whose figure is withheld, or whose SLO can't be judged
    budget: Spending
    spent: Spending
    grid: Spending | None  # an estimate for one repeat of the whole sweep
    winners: list[Winner]
    does_not_fit: list[Unfit]
    notes: list[str]

    @property
    def has_answer(self) -> bool:
        return self.state in ("settled", "out of budget")
