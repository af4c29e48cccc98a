"""Picks the finalists, and says what their fresh repeats show. The best seen is partly luck."""

import math
from dataclasses import dataclass

from infersweep.analysis.verdict import Ratio, Spread, judge
from infersweep.model.judgement import Verdict
from infersweep.store.tuning import TuningOutcome
from infersweep.tuning.space import Final, Knowledge, Space, TrialResult

FEWEST_PAIRS = 2
_WORTH_A_RISK = 0.05  # a smaller lead doesn't make up for a close call on the SLO


@dataclass(frozen=True)
class Decision:
    outcome: TuningOutcome
    point: int | None  # None if no candidate has a figure
    verdict: Verdict = "inconclusive"
    final: Final | None = None
    ratio: Ratio | None = None  # the leader's over the baseline's, so that above 1 is better

    @property
    def repeats(self) -> list[TrialResult]:
        """The named candidate's fresh measurements."""
        runs = self.final.of(self.point).values() if self.final else ()
        return [run for run in runs if run.can_win]


def final_of(space: Space, known: Knowledge) -> Final | None:
    """The stored final between today's finalists, or a new one. None if nothing can win."""
    rejected = known.rejected
    standing = [each for each in known.readings if each.is_whole and each.point not in rejected]
    able = sorted((each for each in standing if each.can_win), key=lambda each: -each.rank)
    if not able:
        return None
    near = [each for each in able if each.rank > able[0].rank - _WORTH_A_RISK]
    leader = next((each for each in near if each.is_safe), able[0]).point
    # The leader had many tries at a close call on the SLO, so the baseline gets the benefit of the
    # doubt. Otherwise one of many equal servers would win by a lucky load.
    own = [
        each
        for each in known.readings
        if each.point in space.baseline and each.is_whole and each.score is not None
        if each.meets or (each.strain is not None and each.strain < 3 * each.noise)
    ]
    baseline = None
    if own and leader not in space.baseline:
        baseline = max(own, key=lambda each: each.rank).point
    stored = (f for f in known.finals if (f.leader, f.baseline) == (leader, baseline))
    return next(stored, Final(leader, baseline))


def runs_due(final: Final, pairs: int, threshold: float) -> list[tuple[int, int]]:
    """The points and pairs that are still to be measured, in their order."""
    ratio = _ratio(final, threshold, family=2)  # an early look must be surer, or luck had two goes
    if final.baseline is None or (ratio and ratio.verdict in ("better", "worse")):
        pairs = FEWEST_PAIRS
    # A run whose figure is withheld is made up for once.
    pairs += any(run.score is None or run.meets is None for run in final.runs.values())
    return [
        (point, pair)
        for pair in range(pairs)
        for point in final.sides[
            :: -1 if pair % 2 else 1
        ]  # so that a drifting machine favours neither
        if (point, pair) not in final.runs
    ]


def decide(space: Space, known: Knowledge, threshold: float) -> Decision:
    if not (final := final_of(space, known)):
        return Decision("none", _nearest(known))
    leader, baseline = final.leader, final.baseline
    is_confirmed = sum(run.can_win for run in final.of(leader).values()) >= FEWEST_PAIRS
    if leader in space.baseline:
        return Decision("keep", leader, "same", final)
    if baseline is None or _misses_every_time(final, known):
        if is_confirmed and _has_no_rival(space, known, leader, threshold):
            return Decision("only", leader, "better", final)
        return Decision("switch", leader, final=final)
    ratio = _ratio(final, threshold)
    verdict = (is_confirmed and ratio and ratio.verdict) or "inconclusive"
    trial = next(each for each in known.readings if each.point == baseline and each.is_whole)
    holds = trial.meets and all(run.meets is not False for run in final.of(baseline).values())
    if holds and ratio and ratio.value <= 1 + threshold:
        return Decision("keep", baseline, "same" if verdict == "worse" else verdict, final, ratio)
    verdict = "inconclusive" if verdict == "worse" else verdict
    return Decision("switch", leader, verdict, final, ratio)


def _ratio(final: Final, threshold: float, family: int = 1) -> Ratio | None:
    ours, theirs = final.of(final.leader), final.of(final.baseline)
    logs = {
        pair: ours[pair].rank - theirs[pair].rank
        for pair in ours.keys() & theirs.keys()
        if ours[pair].score is not None and theirs[pair].score is not None
    }
    return judge(Spread.of([logs]), True, threshold, family) if logs else None


def _misses_every_time(final: Final, known: Knowledge) -> bool:
    """Whether the baseline's close call turned out a miss, in more runs than luck explains."""
    runs = [*final.of(final.baseline).values()]
    runs += [each for each in known.readings if each.point == final.baseline and each.is_whole]
    return len(runs) > FEWEST_PAIRS + 1 and all(run.meets is False for run in runs)


def _has_no_rival(space: Space, known: Knowledge, leader: int, threshold: float) -> bool:
    """Whether each load of the baseline is known to miss the SLO, or to score less."""
    if any(space.candidates[point].server in known.unfit for point in space.baseline):
        return True
    own = [each for each in known.readings if each.point in space.baseline]
    if met := [each.rank for each in own if each.can_win]:
        best = max(each.rank for each in known.readings if each.point == leader)
        return best > max(met) + math.log1p(threshold)
    missed = {each.point for each in own if each.meets is False} | (known.broken & space.baseline)
    lowest = min(space.baseline, key=lambda point: space.candidates[point].level, default=None)
    return lowest in missed if space.load_strains else missed == space.baseline


def _nearest(known: Knowledge) -> int | None:
    runs = [*known.readings, *known.later_misses]
    missed = [run for run in runs if run.meets is False and run.strain is not None]
    return min(missed, key=lambda run: run.strain or 0).point if missed else None
