"""Finds the highest load that meets an SLO, by bisection on a log scale."""

import math
from collections.abc import Callable

from infersweep.config.judging import Search

INVALID_PROBE = "invalid_probe"  # the kind of failure of a search that met one


def highest_passing(search: Search, passes: Callable[[float], bool]) -> float | None:
    """Assumes that whatever fails at some load fails at every higher one.

    The same answers always lead to the same probes, so an interrupted search resumes.
    """
    if not passes(search.min):
        return None
    low, high, high_fails = search.min, search.max, False
    while high > low * (1 + search.tolerance):
        middle = _between(low, high, whole=search.over == "load.concurrency")
        if not low < middle < high:
            break
        if passes(middle):
            low = middle
        else:
            high, high_fails = middle, True
    # The top of the range is tried last: far past capacity, a probe is slow.
    return high if not high_fails and passes(high) else low


def _between(low: float, high: float, *, whole: bool) -> float:
    middle = math.sqrt(low * high)
    return max(round(middle), low + 1) if whole else float(f"{middle:.4g}")
