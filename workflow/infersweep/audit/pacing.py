"""Tells whether the client applied the load that was asked, and kept its own time out of it."""

import math
from collections.abc import Iterator

import numpy as np

from infersweep.audit.evidence import Evidence
from infersweep.audit.load_effect import TAILS, load_has_no_effect
from infersweep.audit.sessions import first_idle_stream, has_sessions, occupied
from infersweep.audit.shifts import moved_figures
from infersweep.audit.steady import SteadyWindow
from infersweep.load.workloads.checks import planned_requests
from infersweep.model.findings import DURATION, WINDOW, Finding, Problem
from infersweep.model.summary import sending_rate

_LOAD_SHARE = 0.9
_THROUGHPUT_SHARE = 0.96  # with fewer of the streams busy, latencies hold and throughput doesn't
_UNSENT_SHARE = 0.1
_LATE_FLOOR_MS, _PAUSE_FLOOR_MS, _LAG_FLOOR_MS = 20, 10, 5
_CAP_REMEDY = "Raise or remove the cap, load.concurrency, or lower the rate."


def pacing_findings(evidence: Evidence, window: SteadyWindow | None) -> Iterator[Finding | None]:
    load_missed = _rate_missed if evidence.load.is_paced else _concurrency_missed
    yield _read_late(evidence, window) or _sent_late(evidence)
    yield _held_back(evidence) or load_missed(evidence)


def _read_late(evidence: Evidence, window: SteadyWindow | None) -> Finding | None:
    """By the kernel's clock, late reading only merges chunks, and the gaps themselves show that."""
    lag_ms, tpot_ms = evidence.rows["client_lag_ms"], evidence.metrics.tpot_ms.p50
    typical = evidence.metrics.client_lag_ms.p90 or 0
    if evidence.facts.get("clock") == "kernel" or typical <= _LAG_FLOOR_MS:
        return None
    spoiled = moved_figures(evidence, window, first_s=-lag_ms / 1e3)
    spoiled |= moved_figures(evidence, window, last_s=-lag_ms / 1e3)
    spoiled |= {"itl_ms"} if tpot_ms and typical > tpot_ms / 10 else set()
    cause = f"The client timed replies by its own clock, and read them up to {typical:.1f} ms late."
    return Problem.CLIENT_SATURATED.found(cause, spoils=spoiled) if spoiled else None


def _sent_late(evidence: Evidence) -> Finding | None:
    """Advice, since each latency counts from the real sending. `_rate_missed` judges the load."""
    metrics = evidence.metrics
    late, latency = metrics.send_lag_ms.p50, metrics.ttft_ms.p50 or metrics.e2e_ms.p50
    if evidence.load.concurrency or not late or late <= max(_LAG_FLOOR_MS, (latency or 0) / 10):
        return None
    cause = f"The client sent requests {late:.1f} ms late, which an SLO counts against the server."
    return Problem.CLIENT_SATURATED.found(cause, spoils=())


def _held_back(evidence: Evidence) -> Finding | None:
    load, unsent, attempted = evidence.load, evidence.facts.get("unsent"), len(evidence.good)
    if unsent is None:  # the client doesn't say
        if load.client != "builtin" and (planned := planned_requests(load)) not in (
            None,
            attempted,
        ):
            cause = f"{load.client} reported {attempted} of {planned} requests."
            return Problem.LOAD_NOT_REACHED.found(cause, "See its log.")
    elif unsent > _UNSENT_SHARE * attempted:
        cause = f"{unsent} requests were still held back when the duration was up."
        return Problem.LOAD_NOT_REACHED.found(cause, _CAP_REMEDY)
    return None


def _rate_missed(evidence: Evidence) -> Finding | None:
    load, lag, e2e = evidence.load, evidence.metrics.send_lag_ms, evidence.metrics.e2e_ms
    achieved = sending_rate(evidence.rows.table)
    if lag.mean is not None:
        if lag.mean <= max(_LATE_FLOOR_MS, (1 - _LOAD_SHARE) * (e2e.mean or 0)):
            return None
        cause = f"Requests went out {lag.mean:.0f} ms late on average, which no latency includes"
    else:
        # With no schedule to compare, allow for what chance does to a short run's rate.
        shape = math.inf if load.arrival == "constant" else load.burstiness or 1
        chance = 1 + 4 / math.sqrt(shape * len(evidence.good))
        if not load.rate or not achieved or achieved * chance >= _LOAD_SHARE * load.rate:
            return None
        cause = "The client fell behind the rate"
    if load.rate and achieved:
        cause += f"; {achieved:.3g} were sent per second where {load.rate:g} were asked"
    return Problem.LOAD_NOT_REACHED.found(f"{cause}.", _CAP_REMEDY if load.concurrency else None)


def _concurrency_missed(evidence: Evidence) -> Finding | None:
    if not (streams := evidence.load.concurrency):
        return None
    if (started := int(evidence.opening.sum())) < streams:
        what = (
            "conversations"
            if has_sessions(evidence) or (evidence.load.turns or 1) > 1
            else "requests"
        )
        return Problem.LOAD_NOT_REACHED.found(
            f"{started} {what} can't keep {streams} streams busy.", "Send more requests."
        )
    if not evidence.has_timeline:
        return None
    sent, (busy_from, busy_until) = evidence.rows["sent_s"], occupied(evidence)
    # From the end of the first wave until the streams begin to run out of work.
    starts = np.sort(sent[evidence.opening])
    begin, end = starts[streams - 1], starts[-1]
    if has_sessions(evidence):
        end = min(first_idle_stream(evidence, end), sent.max())
    if end <= begin:
        return None
    busy_s = (np.clip(busy_until, begin, end) - np.clip(busy_from, begin, end)).sum()
    reached = busy_s / (end - begin)
    pause_ms = 1e3 * (streams * (end - begin) - busy_s) / len(sent)
    if reached >= _THROUGHPUT_SHARE * streams or pause_ms <= _PAUSE_FLOOR_MS:
        return None
    spoiled: list[str] | None = None  # every figure
    if reached >= _LOAD_SHARE * streams or pause_ms <= _LATE_FLOOR_MS:
        spoiled = [DURATION, WINDOW]
    elif not has_sessions(evidence) and load_has_no_effect(evidence, streams, _LOAD_SHARE):
        spoiled = [DURATION, WINDOW, *TAILS]
    return Problem.LOAD_NOT_REACHED.found(
        f"On average {reached:.4g} requests were in flight where {streams} were asked.",
        "The server refused requests, and its Retry-After made streams wait. Lower the load."
        if evidence.facts.get("retry_wait_s")
        else "Give the client more cores, and check for a limit on its connections.",
        spoiled,
    )
