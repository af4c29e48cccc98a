"""The steady window, after the opening wave and before the drain, and the figures within it."""

from dataclasses import dataclass

import numpy as np

from infersweep.audit.evidence import Evidence, median, quantile
from infersweep.audit.progress import readings, unhindered
from infersweep.audit.sessions import filled_at, first_idle_stream, paused_session_s, session_spans
from infersweep.model.arrays import Flags, Floats
from infersweep.model.measurement import Metrics
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.summary import distribution_of

_FEWEST_PACED = 10  # requests sent within the window, under a rate
_AGREEMENT_SHARE = 0.03
_WHOLE_LIVES = 1.9  # the shortest window, where replies come whole
_GUESSED_SHARE = 0.04
_STAGGERED_SHARE = 0.25  # of a request's life


@dataclass(frozen=True)
class SteadyWindow:
    begin: float
    end: float
    requests: Flags  # those whose latencies count
    shares: Floats  # of each request's tokens, the share that arrived within it
    seen: Flags  # the requests whose share was seen in their chunks, and not guessed

    @property
    def duration_s(self) -> float:
        return self.end - self.begin

    def of(self, chosen: Flags, own: Evidence) -> "SteadyWindow | None":
        """The same time, for the samples of one class."""
        window = SteadyWindow(
            self.begin, self.end, self.requests[chosen], self.shares[chosen], self.seen[chosen]
        )
        # Of a reply that came whole across an edge, nobody knows how much was made within.
        is_guessed = ~(own.grew & window.seen) & (np.abs(window.shares - 0.5) < 0.5 - 1e-6)
        is_sure = (
            np.fmax(window.shares, 1 - window.shares)[is_guessed].sum()
            <= _GUESSED_SHARE * window.shares.sum()
        )
        return window if is_sure and (window.requests & own.good).any() else None

    def metrics(self, evidence: Evidence) -> Metrics:
        rows, counted = evidence.rows, evidence.good
        chosen = rows.select(self.requests)
        metrics = Metrics()
        for name, metric in DISTRIBUTIONS.items():
            if not metric.diagnostic:
                setattr(metrics, name, distribution_of(metric, chosen))

        def rate(amounts: Floats | float) -> float | None:
            total = float((amounts * self.shares)[counted].sum())
            return total / self.duration_s if np.isfinite(total) else None

        metrics.requests_per_s = rate(1)
        metrics.output_tokens_per_s = rate(rows["output_tokens"]) if chosen.generates else None
        metrics.total_tokens_per_s = rate(rows["input_tokens"] + rows["output_tokens"])
        return metrics


def steady_window(evidence: Evidence) -> SteadyWindow | None:
    load, rows = evidence.load, evidence.rows
    if not evidence.has_timeline or not (load.is_paced or load.concurrency):
        return None
    sent = rows["sent_s"]
    last_start = float(sent[evidence.opening].max())
    if load.is_paced:
        edges, drain = _under_a_rate(evidence, last_start), last_start
    else:
        drain = first_idle_stream(evidence, last_start)
        edges = _under_streams(evidence, load.concurrency or 1, drain)
    if edges is None:
        return None
    begin, end = edges
    if load.is_paced:
        within = (sent >= begin) & (sent <= end)
    else:
        within = sent > np.sort(sent)[(load.concurrency or 1) - 1]
        within &= sent <= max(end, last_start)
    # Requests that run into the drain get an emptier server. They are told by when they were
    # sent, since going by when they ended would favour the short ones.
    early = within & (sent <= drain - quantile((evidence.ended - sent)[evidence.good], 0.95))
    if 2 * early.sum() >= within.sum():
        within = early
    if not (within & evidence.good).any():
        return None
    tokens = np.fmax(rows["output_tokens"], 1)
    ways = readings(evidence, np.zeros(len(sent)), 1 / tokens, unhindered(evidence)[1])
    shares = [progress.between(begin, end) for progress in ways]
    totals = [float((each * tokens).sum()) for each in shares]
    # In a short window, it matters when the tokens of replies that came whole were made.
    lives = _WHOLE_LIVES * (2 if load.is_paced else 1)
    is_brief = end - begin < lives * median((evidence.ended - sent)[evidence.good])
    if max(totals) > (1 + _AGREEMENT_SHARE) * min(totals) or (is_brief and not evidence.grew.any()):
        return None
    return SteadyWindow(begin, end, within, shares[0], evidence.grew)


def _under_streams(evidence: Evidence, streams: int, drain: float) -> tuple[float, float] | None:
    """From one wave's last first token to a later wave's, so that it holds whole cycles.

    Streams with replies of one length move in step: all wait for prefill, and then all decode.
    Where a stream runs one session after another, a cycle is a session with all its pauses.
    """
    rows, sent, ended = evidence.rows, evidence.rows["sent_s"], evidence.ended
    marks = np.where(evidence.grew, rows["first_token_s"], ended)
    counts = marks <= drain
    if paused_session_s(evidence) and (counts & evidence.opening).sum() >= 2 * streams:
        counts &= evidence.opening
        sent, ended = session_spans(evidence)
    marks = np.sort(marks[counts])
    waves = len(marks) // streams
    if not waves:
        return None
    life = median((ended - sent)[evidence.good])
    first_ends = ended[np.argsort(rows["sent_s"])[:streams]]
    is_staggered = quantile(first_ends, 0.75) - quantile(first_ends, 0.25) > _STAGGERED_SHARE * life
    if waves > 1 and (waves > 2 or not is_staggered):
        last = waves * streams
    elif is_staggered and len(marks) - streams >= max(3, streams / 4):
        last = len(marks)
    else:
        return None
    begin, end = float(marks[streams - 1]), float(marks[last - 1])
    return (begin, end) if end > begin else None


def _under_a_rate(evidence: Evidence, end: float) -> tuple[float, float] | None:
    """From when most of the requests that found the server filling up have ended."""
    sent, ended, good = evidence.rows["sent_s"], evidence.ended, evidence.good
    begin = max(map(filled_at, evidence.parts))
    is_long = end - begin >= quantile((ended - sent)[good], 0.1)
    return (begin, end) if is_long and (sent >= begin).sum() >= _FEWEST_PACED else None
