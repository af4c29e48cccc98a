"""Tells whether a point's typical latencies would be the same with all of its streams busy."""

import numpy as np

from infersweep.audit.evidence import Evidence, median
from infersweep.audit.progress import in_flight
from infersweep.model.arrays import Flags, Floats
from infersweep.model.measurement import STATISTICS
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS

# Only typical values are checked, and a tail may depend on the load where they don't.
TAILS = [
    f"{part}{name}.{statistic}"
    for part in ("", STEADY)
    for name, metric in DISTRIBUTIONS.items()
    if not metric.diagnostic
    for statistic in STATISTICS
    if statistic not in ("mean", "p50")
]
_LEAST_REQUESTS = 500
_FULLEST_SHARE, _LEAST_FULLEST = 0.01, 100
_MOST_EFFECT = 0.02


def load_has_no_effect(evidence: Evidence, streams: int, least_share: float) -> bool:
    """Sets the requests that had the most company against all, and extrapolates to the full load.

    Their company must be at least `least_share` of the streams.
    """
    rows = evidence.rows
    chosen = evidence.streamed & (rows["ended_s"] > rows["sent_s"])
    if chosen.sum() < _LEAST_REQUESTS:
        return False
    share = _mean_in_flight(rows["sent_s"], rows["ended_s"], chosen) / streams
    is_fullest = share >= np.quantile(share, 1 - max(_FULLEST_SHARE, _LEAST_FULLEST / len(share)))
    fullest, usual = median(share[is_fullest]), median(share)
    if fullest < least_share or fullest <= usual:
        return False
    reach = max((1 - usual) / (fullest - usual), 1)
    latencies = (DISTRIBUTIONS[name].values(rows)[chosen] for name in ("ttft_ms", "tpot_ms"))
    return all(
        abs(median(each[is_fullest]) - median(each)) * reach <= _MOST_EFFECT * median(each)
        for each in latencies
    )


def _mean_in_flight(sent: Floats, ended: Floats, chosen: Flags) -> Floats:
    """Over the life of each chosen request."""
    moments, counts = in_flight(sent, ended)
    busy_s = np.append(0, np.cumsum(counts * np.diff(moments)))
    begin, end = (np.interp(each[chosen], moments, busy_s) for each in (sent, ended))
    return np.asarray((end - begin) / (ended - sent)[chosen])
