"""What the tuner chooses among, and what it has learnt. It knows no metric and no setting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# How far two whole measurements of one point are taken to lie apart, on a log scale. It decides
# only what counts as a close call; the winner's interval comes from its own repeats.
NOISE = 0.015


@dataclass(frozen=True)
class Candidate:
    """One load on one server."""

    server: str  # candidates that have the same one can share a launch
    settings: Mapping[str, Any]  # its value on each axis but the load's level
    level: float = 1
    gpus: int = 1
    # What the score is proportional to if every request takes equally long: by Little's law, the
    # streams over the GPUs for a throughput per GPU.
    scale: float = 1


@dataclass(frozen=True, eq=False)
class Space:
    """One scenario's candidates. They are known by their places."""

    candidates: Sequence[Candidate]
    baseline: frozenset[int] = frozenset()  # the baseline's server at each of its loads
    # The score is its scale over a latency. Under a rate, a throughput is its scale alone.
    follows_latency: bool = True
    load_strains: bool = True  # a load that misses the SLO would miss it if it were higher too


@dataclass(frozen=True)
class TrialResult:
    """What one measurement of a candidate showed."""

    point: int
    score: float | None  # the metric's log, negated if lower is better; None is unknown
    # The log of the tightest figure over its limit, so that above 0 is a miss. None with no SLO.
    strain: float | None = None
    meets: bool | None = True
    share: float = 1  # of the point; a trial that was stopped early has less
    seconds: float | None = None

    @property
    def is_whole(self) -> bool:
        return self.share == 1

    @property
    def noise(self) -> float:
        return NOISE / math.sqrt(self.share)

    @property
    def can_win(self) -> bool:
        return self.is_whole and bool(self.meets) and self.score is not None

    @property
    def is_unknown(self) -> bool:
        """Nothing shows whether it could win."""
        return self.meets is None or (self.meets and self.score is None)

    @property
    def is_safe(self) -> bool:
        """It meets the SLO by more than luck."""
        return self.can_win and (self.strain is None or self.strain < -self.noise)

    @property
    def rank(self) -> float:
        return -math.inf if self.score is None else self.score

    @property
    def clearly_misses(self) -> bool:
        return self.strain is not None and self.strain > 2 * self.noise


@dataclass
class Final:
    """The best candidate and the baseline, measured again in pairs of fresh launches."""

    leader: int
    baseline: int | None  # None if the leader is the baseline, or no load of the baseline will do
    runs: dict[tuple[int, int], TrialResult] = field(default_factory=dict)  # by point and pair

    @property
    def sides(self) -> list[int]:
        return [self.leader] if self.baseline is None else [self.baseline, self.leader]

    def of(self, point: int | None) -> dict[int, TrialResult]:
        return {pair: run for (each, pair), run in self.runs.items() if each == point}


@dataclass
class Knowledge:
    """All that is known of one scenario."""

    readings: list[TrialResult] = field(default_factory=list)  # of first repeats
    unfit: set[str] = field(default_factory=set)  # the servers that didn't start
    broken: set[int] = field(default_factory=set)  # their load ended the server, or took too long
    start_seconds: dict[str, float] = field(default_factory=dict)  # of servers that started
    finals: list[Final] = field(default_factory=list)
    later_misses: list[TrialResult] = field(default_factory=list)  # of the SLO, in a later repeat

    @property
    def rejected(self) -> set[int]:
        return {each.point for each in self.later_misses}
