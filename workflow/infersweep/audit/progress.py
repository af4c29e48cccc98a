"""How far each request had come at any moment."""

from dataclasses import dataclass

import numpy as np

from infersweep.audit.chunks import KNOTS
from infersweep.audit.evidence import Evidence, quantile, within_classes
from infersweep.model.arrays import Floats

_SHORTEST_S = 1e-4


@dataclass(frozen=True)
class RequestProgress:
    """Each request's progress rises evenly by `amounts` from one of its `times` to the next."""

    times: Floats  # requests × (steps + 1)
    amounts: Floats  # requests × steps

    @classmethod
    def of(cls, evidence: Evidence, lead_s: Floats, lead_share: Floats) -> "RequestProgress":
        """`lead_share` of each request is done in the `lead_s` before its first token.

        A reply that wasn't seen to grow is spread over its whole life. A failed one has none.
        """
        rows = evidence.rows
        grew = evidence.grew
        first = np.where(grew, rows["first_token_s"], rows["sent_s"])
        last = np.where(grew, rows["last_token_s"], evidence.ended)
        even = (last - first)[:, None] * np.arange(1, KNOTS + 1) / KNOTS
        knots = evidence.chunks.knots
        knots = np.where(grew[:, None] & np.isfinite(knots), knots, even)
        lead_share = np.where(grew, np.nan_to_num(lead_share), 0)
        times = np.column_stack([first - np.nan_to_num(lead_s), first, first[:, None] + knots])
        amounts = np.column_stack([lead_share, *[(1 - lead_share) / KNOTS] * KNOTS])
        return cls(times, amounts * evidence.good[:, None])

    def between(self, begin: float, end: float) -> Floats:
        """The share of each request that was done in that time."""
        starts, lengths = self._steps()
        done = [np.clip((moment - starts) / lengths, 0, 1) for moment in (begin, end)]
        shares: Floats = ((done[1] - done[0]) * self.amounts).sum(axis=1)
        return shares

    def total_at(self, moments: Floats, weights: Floats) -> Floats:
        """The weighted sum of all requests' progress, at each of the moments."""
        starts, lengths = self._steps()
        slopes = (self.amounts * weights[:, None] / lengths).ravel()
        edges = np.concatenate([starts.ravel(), (starts + lengths).ravel()])
        order = np.argsort(edges)
        edges, rates = edges[order], np.cumsum(np.concatenate([slopes, -slopes])[order])
        totals = np.append(0, np.cumsum(rates[:-1] * np.diff(edges)))
        return np.asarray(np.interp(moments, edges, totals))

    def _steps(self) -> tuple[Floats, Floats]:
        lengths = np.maximum(np.diff(self.times, axis=1), _SHORTEST_S)
        return self.times[:, 1:] - lengths, lengths


def in_flight(began: Floats, ended: Floats) -> tuple[Floats, Floats]:
    """The moments at which the count changes, and the count from each to the next."""
    moments = np.concatenate([began, ended])
    order = np.argsort(moments, kind="stable")
    changes = np.concatenate([np.ones(len(began)), -np.ones(len(ended))])
    return moments[order], np.cumsum(changes[order])[:-1]


def unhindered(evidence: Evidence) -> tuple[Floats, Floats]:
    """Each request's time to its first token, and to its last, had it not waited for others."""
    lead_s, work_s = within_classes(evidence, lambda some: np.array(_unhindered(some)))
    return lead_s, work_s


def _unhindered(evidence: Evidence) -> tuple[Floats, Floats]:
    rows, good = evidence.rows, evidence.good
    grew = evidence.grew
    # What a cache holds takes no time. Where the server doesn't say, it may hold all that it can.
    cached = np.nan_to_num(np.fmin(rows["cacheable_tokens"], rows["cached_tokens"]))
    prompt, tokens = np.fmax(rows["input_tokens"] - cached, 1), np.fmax(rows["output_tokens"], 1)
    if 2 * grew.sum() < good.sum():
        life = (evidence.ended - rows["sent_s"])[good]
        by_size = [_floor_line(sizes[good], life, sizes) for sizes in (tokens, prompt)]
        work_s = max(by_size, key=lambda times: times[good].mean())
        return np.zeros(len(good)), np.maximum(work_s, 1e-6)
    lead_s = _floor_line(prompt[grew], evidence.ttft_s[grew], prompt)
    paces = evidence.span_s / rows.tokens_after_first
    pace = np.nan_to_num(quantile(paces[grew], 0.05))
    return lead_s, np.maximum(lead_s + pace * (tokens - 1), 1e-6)


def _floor_line(sizes: Floats, times: Floats, at: Floats) -> Floats:
    """The least time that each size in `at` takes, by a rising line under all that were seen."""
    slopes = np.linspace(0, (times / sizes).min(), 11)
    bases = np.array([(times - slope * sizes).min() for slope in slopes])
    best = np.argmax(bases + slopes * sizes.mean())
    line: Floats = bases[best] + slopes[best] * at
    return line


def readings(
    evidence: Evidence, lead_s: Floats, lead_share: Floats, work_s: Floats
) -> list[RequestProgress]:
    """A reply that came whole may have been worked on all its life, or have queued first."""
    seen = RequestProgress.of(evidence, lead_s, lead_share)
    whole = evidence.good & ~evidence.grew
    if not whole.any():
        return [seen]
    at_end = seen.times[:, -1:] - work_s[:, None] * np.linspace(1, 0, seen.times.shape[1] - 1)
    queued = np.where(whole[:, None], np.column_stack([at_end[:, 0], at_end]), seen.times)
    return [seen, RequestProgress(queued, seen.amounts)]
