"""Judges a point against latency limits. Cheap to import: it runs between a search's probes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.config.judging import Slo
from infersweep.store.record import PointRecord

if TYPE_CHECKING:
    from infersweep.analysis.latencies import Latencies

# Stands for a failed request. Finite, since percentiles are interpolated.
_NEVER_MS = 1e30


@dataclass(frozen=True)
class Attainment:
    met: bool
    problems: tuple[str, ...]  # why it is not met
    values: dict[str, float]  # attainment and goodput; empty where no samples tell them


def meets_slo(record: PointRecord, samples_folder: Path, slo: Slo) -> bool:
    """An invalid point never meets it, and a failed request counts as endlessly slow."""
    return judge_slo(record, samples_folder, slo).met


def limits_of(slo: Slo) -> list[tuple[str, str, float]]:
    """(metric, statistic, limit in ms)"""
    return [(name, statistic, limit) for name, limits in slo for statistic, limit in limits.items()]


def judge_slo(record: PointRecord, samples_folder: Path, slo: Slo) -> Attainment:
    from infersweep.analysis.latencies import read_latencies

    latencies = read_latencies(samples_folder)
    problems = [] if record.validity.valid else ["the point is invalid"]
    if latencies is None and record.requests.failed:
        problems.append("requests failed, and no samples tell their weight")
    unmeasured = False
    for name, statistic, limit in limits_of(slo):
        if latencies is None:
            value = getattr(getattr(record.metrics, name), statistic)
        else:
            value = _statistic(latencies, name, statistic)
        if value is None:
            unmeasured = True
            problems.append(f"{name} {statistic} was not measured")
        elif value > _NEVER_MS / 1e15:
            problems.append(f"{name} {statistic} takes in requests that failed")
        elif value > limit:
            problems.append(f"{name} {statistic} is {value:.6g}, above {limit:g}")
    duration_s = record.metrics.duration_s
    values = _goodput(latencies, slo, duration_s) if latencies and not unmeasured else {}
    return Attainment(not problems, tuple(problems), values)


def _statistic(latencies: "Latencies", name: str, statistic: str) -> float | None:
    import numpy as np

    waited = latencies.waited_ms[name]
    seen = waited[~latencies.failed & ~np.isnan(waited)]
    if not seen.size:
        return None
    values = np.append(seen, np.full(latencies.failed.sum(), _NEVER_MS))
    if statistic == "mean":
        return float(values.mean())
    return float(np.percentile(values, 100 if statistic == "max" else int(statistic[1:])))


def _goodput(latencies: "Latencies", slo: Slo, duration_s: float | None) -> dict[str, float]:
    good = ~latencies.failed
    for name, limits in slo:
        if limits:  # a reply of one token has no TPOT, and breaks no limit on it
            good = good & ~(latencies.waited_ms[name] > max(limits.values()))
    values = {"slo_attainment": float(good.mean())}
    if duration_s:
        values["goodput_requests_per_s"] = float(good.sum()) / duration_s
        values["goodput_tokens_per_s"] = float(latencies.output_tokens[good].sum()) / duration_s
    return values
