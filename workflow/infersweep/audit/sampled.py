"""For a point whose client was so far behind that it timed the chunks of only some replies."""

from dataclasses import replace

import numpy as np

from infersweep.audit.evidence import Evidence, median
from infersweep.audit.shifts import moved_figures
from infersweep.audit.steady import SteadyWindow
from infersweep.model.findings import Finding, Problem
from infersweep.model.metric import STEADY
from infersweep.model.samples import Samples

# The fewest gaps from which each statistic is taken.
_GAPS_NEEDED = {"mean": 200, "p50": 200, "p90": 500, "p95": 1000, "p99": 5000, "max": np.inf}


def timed_part(
    evidence: Evidence, window: SteadyWindow | None
) -> tuple[Evidence, SteadyWindow | None]:
    """The replies whose chunks were timed. They show how all were delivered."""
    if not evidence.facts.get("gaps_sampled"):
        return evidence, window
    timed, table = np.isfinite(evidence.chunks.count), evidence.rows.table
    if not (timed & evidence.good).any():
        return evidence, window
    rows = Samples(table.filter(table["chunk_gaps_ms"].is_valid()))
    if window:
        window = replace(window, requests=window.requests[timed], shares=window.shares[timed])
    return Evidence(evidence.record, rows, evidence.limits), window


def sampling(evidence: Evidence, window: SteadyWindow | None) -> Finding | None:
    if not evidence.facts.get("gaps_sampled"):
        return None
    rows, gaps = evidence.rows, np.where(evidence.good, evidence.chunks.count - 1, np.nan)
    timed, parts = np.isfinite(gaps), {"": gaps, STEADY: gaps[window.requests] if window else gaps}
    spoiled = {
        f"{part}itl_ms.{statistic}"
        for part, counted in parts.items()
        for statistic, needed in _GAPS_NEEDED.items()
        if np.nansum(counted) < needed
    }
    # A last token that was read together with the reply's end got the end's time.
    tail_s = rows["ended_s"] - rows["last_token_s"]
    late_s = np.where(~timed & (tail_s == 0), median(tail_s[timed]), 0)
    spoiled |= moved_figures(evidence, window, last_s=-late_s)
    cause = (
        "The client could not read every chunk as it came, so ITL is that of a sample: "
        f"{timed.sum()} of {evidence.good.sum()} replies."
    )
    return Problem.CLIENT_SATURATED.found(cause, spoils=spoiled)
