"""Judges a point against an SLO. A failed request counts as endlessly slow."""

from collections.abc import Mapping, Sequence

import numpy as np

from infersweep.config.judging import Slo
from infersweep.model.arrays import Flags, Floats
from infersweep.model.figures import withheld
from infersweep.model.findings import Finding, Problem
from infersweep.model.judgement import Attainment
from infersweep.model.metrics import DISTRIBUTIONS, METRICS
from infersweep.model.samples import Samples

# Stands for a failed request. Finite, since percentiles are interpolated.
_NEVER_MS = 1e30


def attainment(
    slo: Slo,
    values: Mapping[str, float],
    findings: Sequence[Finding],
    rows: Samples | None,
    *,
    has_failures: bool = False,
    prefix: str = "",
) -> Attainment:
    """`values` are the trusted figures. With a `prefix`, they and `rows` are the steady ones."""
    misses = [str(each) for each in findings if each.code in _MISSES]
    doubts = [str(each) for each in findings if each.code == Problem.TOO_SHORT.code]
    if rows is None and has_failures:
        doubts.append("requests failed, and no samples tell their weight")
    reasons = withheld(findings)
    for name, limit in slo.limits.items():
        value = _waited(rows, name) if rows and _is_of_requests(name) else values.get(prefix + name)
        said = name.replace(".", " ")
        if value is not None and value > _NEVER_MS / 1e15:
            misses.append(f"{said} takes in requests that failed")
        elif reason := reasons.get(prefix + name):
            doubts.append(f"{said} is withheld ({reason.code})")
        elif value is None:
            doubts.append(f"{said} was not measured")
        elif METRICS[name].higher_is_better and value < limit:
            misses.append(f"{said} is {value:.6g}, below {limit:g}")
        elif not METRICS[name].higher_is_better and value > limit:
            misses.append(f"{said} is {value:.6g}, above {limit:g}")
    if misses:
        return Attainment(False, tuple(misses))
    return Attainment(None if doubts else True, tuple(doubts))


# A server that fails requests, or falls ever further behind, meets no SLO at that load.
_MISSES = (Problem.ERRORS.code, Problem.OVERLOADED.code)


def within_limits(
    slo: Slo, findings: Sequence[Finding], rows: Samples, prefix: str = ""
) -> Flags | None:
    """The requests that kept within every limit, or None if that is unknown."""
    loosest: dict[str, float] = {}
    reasons = withheld(findings)
    for figure, limit in slo.limits.items():
        if _is_of_requests(figure):
            if prefix + figure in reasons or _waited(rows, figure) is None:
                return None
            name = figure.partition(".")[0]
            loosest[name] = max(limit, loosest.get(name, 0))
    good, waited = rows.succeeded, rows.as_waited()
    for name, limit in loosest.items():
        # A reply of one token has no TPOT, and breaks no limit on it.
        good = good & ~(DISTRIBUTIONS[name].values(waited) > limit)
    return good


def goodput(rows: Samples, credit: Floats, duration_s: float | None) -> dict[str, float]:
    """`credit` is the share of each request that counts."""
    if not duration_s:
        return {}
    amounts = {"goodput_requests_per_s": credit.sum()}
    if rows.generates:
        amounts["goodput_tokens_per_s"] = np.nansum(rows["output_tokens"] * credit)
    return {name: float(amount) / duration_s for name, amount in amounts.items()}


def _is_of_requests(figure: str) -> bool:
    """Whether each request has one value of it."""
    metric = DISTRIBUTIONS.get(figure.partition(".")[0])
    return metric is not None and not metric.pooled


def _waited(rows: Samples, figure: str) -> float | None:
    name, _, statistic = figure.partition(".")
    waited = DISTRIBUTIONS[name].values(rows.as_waited())
    seen = waited[rows.succeeded & ~np.isnan(waited)]
    if not seen.size:
        return None
    values = np.append(seen, np.full((~rows.succeeded).sum(), _NEVER_MS))
    if statistic == "mean":
        return float(values.mean())
    return float(np.percentile(values, 100 if statistic == "max" else int(statistic[1:])))
