"""Tells whether a server kept up with a rate.

Chance makes a short run's queue rise and fall, so its trend says little. But while the most
requests are in flight, a server works as fast as it is going to. If it then gets through less than
what arrives on average, its backlog grows.
"""

import math

import numpy as np

from infersweep.audit.evidence import Evidence, median, quantile
from infersweep.audit.progress import in_flight, readings, unhindered
from infersweep.audit.sessions import paused_session_s
from infersweep.audit.stuck import stuck_rows
from infersweep.model.arrays import Floats
from infersweep.model.findings import Finding, Problem
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS

_KEPT_UP_SHARE = 0.975
_BUSIEST_SHARE = 1 / 3  # of the time in which requests were sent
_QUEUED_SHARE, _QUEUED_FLOOR_S = 0.1, 0.005  # of an unhindered request's life
_SLOWED = 1.25
_SETTLES_IN_LIVES = 10  # a batch that only slows as it grows has found its size by then
_FILLS_IN_LIVES = 1.5
_WHOLE_FILLS_IN_LIVES = 6  # where replies come whole, the drain's speed can't be kept out
_RISING_SHARE, _CLEARLY_KEPT_UP_SHARE = 0.02, 1.05
_AMPLY_KEPT_UP_SHARE = 1.15
_MOST_FOR_EDGES = 0.04
_ADVISED_LIVES = 25
_FILLS_IN_SESSIONS, _ADVISED_SESSIONS = 2, 10


def overload(evidence: Evidence) -> Finding | None:
    load = evidence.load
    if not load.is_paced:
        return None
    if not evidence.has_timeline:
        return None if load.replay else _untimed(evidence)
    backlog = _Backlog(evidence)
    # Later turns come at their full rate only once the first sessions have ended.
    if (session_s := paused_session_s(evidence)) * _FILLS_IN_SESSIONS > backlog.sending_s > 0:
        lives = _ADVISED_SESSIONS / _ADVISED_LIVES
        return (
            None if load.replay else _too_short(backlog.sending_s, lives * session_s, backlog.rate)
        )
    served = backlog.served_at_its_highest()
    if served is not None and served < _KEPT_UP_SHARE * backlog.rate and backlog.hurt_requests():
        return Problem.OVERLOADED.found(
            f"At its busiest the server got through {served:.3g} requests a second, where "
            f"{backlog.rate:.3g} arrived. Its backlog grew, so a longer run would have longer "
            "latencies.",
            spoils=[STEADY + name for name in DISTRIBUTIONS],
        )
    # A trace is as long as it is, and one request is no rate.
    if load.replay or served is None or backlog.surely_held(served):
        return None
    return _too_short(backlog.sending_s, median(backlog.life[evidence.good]), backlog.rate)


class _Backlog:
    """The requests that were due and not yet answered. Rates count requests of the mean size."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, rows, good = evidence, evidence.rows, evidence.good
        # Under a cap, a request waits in the client for the server's sake.
        due = rows.as_waited()["sent_s"] if evidence.load.concurrency else rows["sent_s"]
        self._due, self._last = due, float(due[evidence.opening].max())
        self.sending_s = self._last - float(due.min())
        self.rate = evidence.load.rate or (
            (evidence.opening.sum() - 1) / self.sending_s / evidence.opening.mean()
        )
        self.life = evidence.ended - due
        lead_s, self._work_s = unhindered(evidence)
        self._usual_s = median(self._work_s[good])
        self._weights = self._work_s / self._work_s[good].mean()
        self._readings = readings(evidence, lead_s, lead_s / self._work_s, self._work_s)
        before_first_s = rows["first_token_s"] - due - lead_s
        self._waited_s = np.where(evidence.grew, before_first_s, self.life - self._work_s)
        self._harmless_s = max(_QUEUED_SHARE * self._usual_s, _QUEUED_FLOOR_S)
        self._moving = ~stuck_rows(evidence)
        self._late = good & self._moving & (due >= quantile(due[good], 1 - _BUSIEST_SHARE))

    def served_at_its_highest(self) -> float | None:
        moments, counts = in_flight(self._due[self._moving], self._evidence.ended[self._moving])
        moments = np.minimum(moments, self._last)
        lengths, order = np.diff(moments), np.argsort(-counts, kind="stable")
        enough = np.searchsorted(np.cumsum(lengths[order]), _BUSIEST_SHARE * lengths.sum())
        busiest = counts >= max(counts[order][enough], 1)
        if not lengths[busiest].sum():
            return None
        done = (np.diff(way.total_at(moments, self._weights)) for way in self._readings)
        return float(min(each[busiest].sum() for each in done) / lengths[busiest].sum())

    def hurt_requests(self) -> bool:
        """Whether they queued, slowed down or were refused. If not, the server was filling up."""
        slowed = median((self.life / self._work_s)[self._late])
        return bool(
            median(self._waited_s[self._late]) > self._harmless_s
            or (slowed > _SLOWED and self.sending_s >= _SETTLES_IN_LIVES * self._usual_s / slowed)
            or (self._evidence.good.mean() < _KEPT_UP_SHARE and self.sending_s >= 2 * self._usual_s)
        )

    def surely_held(self, served: float) -> bool:
        rows, good = self._evidence.rows, self._evidence.good
        needed = _KEPT_UP_SHARE
        if self._waited_s[self._late][-3:].mean() > self._harmless_s:
            # The few requests of the busiest time may have been lighter than the others.
            spread = max(_variation(rows[name][good]) for name in ("input_tokens", "output_tokens"))
            needed += spread / math.sqrt(self._late.sum())
            needed += min(1 / self._late.sum(), _MOST_FOR_EDGES)  # one more or less may have fitted
            # In a run of few lives, one batch that ends just in time makes a difference.
            if self.sending_s < _SETTLES_IN_LIVES * median(self.life[good]):
                needed = max(needed, _AMPLY_KEPT_UP_SHARE)
        if self._rise() > _RISING_SHARE:
            needed = max(needed, _CLEARLY_KEPT_UP_SHARE)
        lives = _FILLS_IN_LIVES if self._evidence.grew.any() else _WHOLE_FILLS_IN_LIVES
        is_filled = self.sending_s >= lives * median(self.life[good])
        return is_filled and served >= needed * self.rate and not self._lost_while_queued()

    def _rise(self) -> float:
        """The seconds by which requests got slower for each second, towards the end."""
        earlier = self._evidence.good & ~self._late & (self._due >= quantile(self._due, 1 / 3))
        delay_s, due = self.life - self._work_s, self._due
        rise_s = median(delay_s[self._late]) - median(delay_s[earlier])
        return float(np.divide(rise_s, median(due[self._late]) - median(due[earlier])))

    def _lost_while_queued(self) -> bool:
        """A batch that ends at once flatters the busiest moments, but not a long queue's time."""
        queued = self._evidence.good & self._moving & (self._waited_s > self._harmless_s)
        since = _queued_since(self._due[queued], (self._due + self._waited_s)[queued], self._last)
        if self._last - since < self.sending_s / 2 or since + self._usual_s >= self._last:
            return False
        moments = np.linspace(since + self._usual_s, self._last, 200)
        totals = (way.total_at(moments, self._weights) for way in self._readings)
        served = min(np.polyfit(moments - since, total, 1)[0] for total in totals)
        return bool(served < _KEPT_UP_SHARE * self.rate)


def _variation(sizes: Floats) -> float:
    return float(np.nan_to_num(sizes.std() / sizes.mean()))


def _queued_since(began: Floats, ended: Floats, moment: float) -> float:
    """When the queue that stands at that moment was last empty."""
    moments, counts = in_flight(began, ended)
    before = moments <= moment
    if not before.any() or moments[-1] < moment:
        return moment
    empty = np.flatnonzero((counts == 0) & before[:-1])
    return min(float(moments[empty[-1] + 1] if len(empty) else moments[0]), moment)


def _untimed(evidence: Evidence) -> Finding | None:
    """With no times of sending, only a run that ended on time shows that the server kept up."""
    rate, served = evidence.load.rate, evidence.metrics.requests_per_s
    if not rate or not served or served >= _KEPT_UP_SHARE * rate:
        return None
    life_s = (evidence.metrics.e2e_ms.p50 or 0) / 1e3
    return _too_short(len(evidence.good) / rate, 2 * life_s, rate)


def _too_short(sending_s: float, life_s: float, rate: float) -> Finding:
    enough_s = math.ceil(max(2 * sending_s, _ADVISED_LIVES * life_s))
    return Problem.TOO_SHORT.found(
        f"Requests were sent for {sending_s:.3g} s, which is too short to tell whether the server "
        f"can keep up with {rate:.3g} a second.",
        f"Set load.duration_s to {enough_s} or more, in place of load.requests.",
    )
