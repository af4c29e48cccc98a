"""Tells which figures a suspected error in the requests' times would move."""

import numpy as np

from infersweep.audit.evidence import Evidence
from infersweep.audit.steady import SteadyWindow
from infersweep.model.arrays import Flags, Floats
from infersweep.model.measurement import STATISTICS
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.summary import distribution

# A bias in a typical value must stay below the smallest difference that a verdict tells.
TYPICAL_SHARE, _TAIL_SHARE = 0.018, 0.04
_PATTERN_SHARE, _PATTERN_MOMENTS = 0.02, 3
_MOMENT_S = 0.05


def moved_figures(
    evidence: Evidence,
    window: SteadyWindow | None,
    first_s: Floats | float = 0,
    last_s: Floats | float = 0,
) -> set[str]:
    """The arguments are what to add to each request's first and last token times."""
    first_s, last_s, rows = np.nan_to_num(first_s), np.nan_to_num(last_s), evidence.rows
    if not (np.any(first_s) or np.any(last_s)):
        return set()
    first = np.maximum(rows["first_token_s"] + first_s, rows["sent_s"])
    opens_answer = rows["first_answer_s"] <= rows["first_token_s"]
    mended = rows.with_columns(
        first_token_s=first,
        first_answer_s=np.where(opens_answer, first, rows["first_answer_s"]),
        last_token_s=rows["last_token_s"] + last_s,
    )
    parts = {"": evidence.good} | ({STEADY: evidence.good & window.requests} if window else {})
    moved = set()
    for name, metric in DISTRIBUTIONS.items():
        if metric.pooled or metric.diagnostic:
            continue
        both = metric.values(rows), metric.values(mended)
        for prefix, chosen in parts.items():
            seen, true = (distribution(values[chosen]) for values in both)
            for statistic in STATISTICS:
                was, would_be = getattr(seen, statistic), getattr(true, statistic)
                share = TYPICAL_SHARE if statistic in ("mean", "p50") else _TAIL_SHARE
                if was is not None and would_be is not None and abs(was - would_be) > share * was:
                    moved.add(f"{prefix}{name}.{statistic}")
        if f"{name}.p50" in moved:  # most requests are affected
            moved = {figure for figure in moved if name not in figure.split(".")} | {name}
    return moved


def is_pattern(evidence: Evidence, affected: Flags, blatant: Flags | bool = False) -> bool:
    """Whether it is more than one hiccup of a busy machine, which hits many requests at once."""
    if (affected & blatant).any():
        return True
    count, total = affected.sum(), evidence.streamed.sum()
    if 2 * count > total:
        return True
    moments = 1 + (np.diff(np.sort(evidence.rows["first_token_s"][affected])) > _MOMENT_S).sum()
    return bool(count >= _PATTERN_SHARE * total and (moments >= _PATTERN_MOMENTS or count > 50))
