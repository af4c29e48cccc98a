"""Finds the few requests that hung, and tells whether they bent the throughput."""

import numpy as np

from infersweep.audit.evidence import Evidence, median, within_classes
from infersweep.audit.progress import in_flight
from infersweep.audit.sessions import released
from infersweep.audit.steady import SteadyWindow
from infersweep.model.arrays import Flags, Floats
from infersweep.model.findings import DURATION, WINDOW, Finding, Problem

_SLOWER, _SLOWER_BY_S = 4, 1.0  # than a request of its lengths usually is
_MOST_SHARE = 0.1  # with more, slowness is how this server behaves
_HARMLESS_SHARE = 0.03


def stuck_rows(evidence: Evidence) -> Flags:
    return within_classes(evidence, _far_slower)


def _far_slower(evidence: Evidence) -> Flags:
    rows, good = evidence.rows, evidence.good
    life = evidence.ended - rows["sent_s"]

    def scale(tokens: Floats) -> Floats:
        return np.fmax(tokens / max(median(tokens[good]), 1), 1)

    # Attention makes a long prompt slower than in proportion.
    slower = np.fmax(scale(rows["input_tokens"]) ** 2, scale(rows["output_tokens"]))
    # So is one that a cache lacks, as a session's first is.
    cached = np.fmin(rows["cacheable_tokens"], rows["cached_tokens"])
    usual = median(life[good]) * np.fmax(slower, scale(rows["input_tokens"] - cached))
    stuck = life > np.where(good, np.maximum(_SLOWER * usual, usual + _SLOWER_BY_S), 2 * usual)
    if (stuck & good).sum() > max(1, _MOST_SHARE * len(good)):
        stuck &= ~good
    return stuck


def stuck_requests(evidence: Evidence, window: SteadyWindow | None) -> Finding | None:
    if not evidence.has_timeline or not (stuck := stuck_rows(evidence)).any():
        return None
    sent, ended, load = evidence.rows["sent_s"], evidence.ended, evidence.load
    whole = (float(sent.min()), float(ended.max()))
    # A pause is as much a part of the load as a request is.
    until = np.minimum(released(evidence), whole[1])
    counts = ~stuck | (until > ended)
    moments, others = in_flight(np.where(stuck, ended, sent)[counts], until[counts])
    edges, busy = np.concatenate([[whole[0]], moments, [whole[1]]]), np.pad(others, 1) > 0
    stuck_moments, stuck_count = in_flight(sent[stuck], ended[stuck])
    stuck_s = np.append(0, np.cumsum(np.diff(stuck_moments) * (stuck_count > 0)))

    def alone_share(begin: float, end: float) -> float:
        """Of that time, the share in which the load waited for stuck requests alone."""
        if load.is_paced:  # a schedule waits for nothing until its last request is sent
            return max(0, end - max(moments[-1], sent.max())) / (end - begin)
        waited = np.diff(np.interp(np.clip(edges, begin, end), stuck_moments, stuck_s))
        return float(waited[~busy].sum() / (end - begin))

    lost = alone_share(*whole)
    if load.concurrency and not load.is_paced:  # a failed request earns nothing for its stream
        lost = max(lost, (ended - sent)[stuck & ~evidence.good].sum() / (until - sent).sum())
    if lost <= _HARMLESS_SHARE:
        return None
    cause = (
        f"{stuck.sum()} of {len(stuck)} requests hung, for up to {(ended - sent)[stuck].max():.3g} "
        f"s where most took {median((ended - sent)[evidence.good]):.3g} s, so the whole run's "
        "throughput is too low."
    )
    if window and alone_share(window.begin, window.end) <= _HARMLESS_SHARE:
        return Problem.STUCK_REQUESTS.found(cause)
    remedy = "See the server's log for the cause, and measure again."
    return Problem.STUCK_REQUESTS.found(cause, remedy, (DURATION, WINDOW))
