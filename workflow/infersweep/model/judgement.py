"""What the audit makes of a point. It is worked out on reading, and is no part of the results."""

from typing import Literal

from msgspec import Struct

from infersweep.model.findings import Finding

Verdict = Literal["worse", "better", "same", "inconclusive"]  # of a variant against the baseline


class Attainment(Struct, frozen=True, array_like=True):
    """How a point stands against an SLO."""

    met: bool | None  # None is unknown, which is neither a pass nor a miss
    problems: tuple[str, ...] = ()  # why it is missed, or unknown

    @property
    def word(self) -> str:
        return {True: "meets", False: "misses", None: "unknown"}[self.met]


class ClassOutcome(Struct, frozen=True, array_like=True):
    """One class of a mix. Its figures are in `Judgement.values`."""

    attempted: int
    succeeded: int
    slo: Attainment | None


class Judgement(Struct, frozen=True, array_like=True):
    valid: bool  # some figure is left to trust
    findings: list[Finding]
    # The trusted figures that take samples to work out: the steady ones, and goodput. A cost is
    # in GPU-hours.
    values: dict[str, float] = {}
    window_s: tuple[float, float] | None = None  # the steady window, on the samples' clock
    slo: Attainment | None = None
    steady_slo: Attainment | None = None  # by the steady figures, where there is a window
    classes: dict[str, ClassOutcome] = {}
