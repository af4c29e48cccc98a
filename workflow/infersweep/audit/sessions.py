"""A session keeps its stream while it pauses, and may have several requests in flight."""

import numpy as np

from infersweep.audit.evidence import Evidence, quantile
from infersweep.model.arrays import Floats


def has_sessions(evidence: Evidence) -> bool:
    return bool(np.isfinite(evidence.rows["session"]).any())


def released(evidence: Evidence) -> Floats:
    """When each request, and the pause that was asked for after it, was over."""
    return evidence.ended + np.nan_to_num(evidence.rows["pause_s"])


def occupied(evidence: Evidence) -> tuple[Floats, Floats]:
    """From when to when each request kept a stream busy that no earlier one of its session did."""
    sent, until = evidence.rows["sent_s"], released(evidence)
    if not has_sessions(evidence):
        return sent, until
    numbers = _session_numbers(evidence)
    order = np.lexsort((sent, numbers))
    # The offset keeps one session's times from reaching into the next.
    apart = numbers[order] * (until.max() - sent.min() + 1)
    reached = np.maximum.accumulate(until[order] + apart)
    began = sent.copy()
    began[order[1:]] = np.maximum(sent[order[1:]], reached[:-1] - apart[1:])
    return began, np.maximum(until, began)


def session_spans(evidence: Evidence) -> tuple[Floats, Floats]:
    """For each request, when its session began and ended. One in no session is its own."""
    sent, until, numbers = evidence.rows["sent_s"], released(evidence), _session_numbers(evidence)
    began, ended = np.full(len(sent), np.inf), np.full(len(sent), -np.inf)
    np.minimum.at(began, numbers, sent)
    np.maximum.at(ended, numbers, until)
    return began[numbers], ended[numbers]


def first_idle_stream(evidence: Evidence, last_start: float) -> float:
    """When a stream first ran out of work. `last_start` is when the last session began."""
    ends, last_sent = session_spans(evidence)[1], evidence.rows["sent_s"].max()
    # A pause that outlasts the run keeps its stream, but no request follows it.
    last_reply = evidence.ended[evidence.ended > last_sent].min(initial=np.inf)
    return float(ends[ends > last_start].min(initial=last_reply))


def filled_at(evidence: Evidence) -> float:
    """When most of the sessions that found the server filling up had ended."""
    began, ended = session_spans(evidence)
    return quantile(ended[evidence.good & (began < ended[evidence.good].min())], 0.9)


def paused_session_s(evidence: Evidence) -> float:
    """How long the pauses of a long session are, in all."""
    if not has_sessions(evidence):
        return 0
    pauses = np.bincount(_session_numbers(evidence), np.nan_to_num(evidence.rows["pause_s"]))
    return quantile(pauses[pauses > 0].astype(np.float64), 0.9) if pauses.any() else 0


def _session_numbers(evidence: Evidence) -> np.typing.NDArray[np.intp]:
    sessions = evidence.rows["session"]
    keys = np.where(np.isnan(sessions), -1 - np.arange(len(sessions)), sessions)
    return np.unique(keys, return_inverse=True)[1]
