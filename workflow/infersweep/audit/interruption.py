"""Tells whether a measurement was suspended, or its clock was set."""

from infersweep.model.findings import Finding, Problem
from infersweep.model.metric import STEADY
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.records import PointRecord

# A pause below both limits isn't worth a long run's GPU time, and shows only in the tails.
_BRIEF_S, _BRIEF_SHARE = 1.0, 0.01
_TAILS = [
    f"{part}{name}.{statistic}"
    for part in ("", STEADY)
    for name in DISTRIBUTIONS
    for statistic in ("p95", "p99", "max")
]


def interruption(record: PointRecord) -> Finding | None:
    paused_s, step_s = (record.workload.get("suspended_s"), record.workload.get("clock_step_s"))
    causes = [f"The client was suspended for {paused_s:.3g} s."] if paused_s else []
    causes += [f"The wall clock was set by {step_s:.3g} s."] if step_s else []
    if not causes:
        return None
    lost_s = (paused_s or 0) + (step_s or 0)
    if not step_s and lost_s < min(_BRIEF_S, _BRIEF_SHARE * (record.metrics.duration_s or 0)):
        return Problem.INTERRUPTED.found(causes[0], "", _TAILS)
    if earlier := record.workload.get("interrupted_tries"):
        causes.append(f"This was try {earlier + 1}, and each one was interrupted.")
    return Problem.INTERRUPTED.found(" ".join(causes))
