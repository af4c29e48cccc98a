"""Turns per-request samples into a point's figures. Every client's samples pass through here."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.errors import MeasurementError
from infersweep.model.arrays import Floats
from infersweep.model.measurement import Distribution, Metrics, Requests
from infersweep.model.metric import Metric
from infersweep.model.metrics import DISTRIBUTIONS
from infersweep.model.samples import Samples, numbers


def summarize(samples: pa.Table, duration_s: float | None = None) -> tuple[Requests, Metrics]:
    """Raises MeasurementError when no request succeeded.

    `duration_s` is for samples that don't say when they were sent.
    """
    rows = Samples(samples)
    good = rows.succeeded
    errors = Counter(kind for kind in samples["error"].to_pylist() if kind is not None)
    if not good.any():
        raise MeasurementError("no_success", _why_none_succeeded(samples))
    requests = Requests(
        attempted=len(good),
        succeeded=int(good.sum()),
        failed=errors.total(),
        errors=dict(errors.most_common()),
        checked=_counted(samples, "reply_check"),
    )
    distributions: dict[str, Any] = {
        name: distribution_of(metric, rows) for name, metric in DISTRIBUTIONS.items()
    }
    metrics = Metrics(
        duration_s=duration_s or _duration(samples),
        input_tokens=_total(rows["input_tokens"][good]),
        output_tokens=_total(rows["output_tokens"][good]),
        achieved_rate=sending_rate(samples) if np.isfinite(rows["scheduled_s"]).any() else None,
        cacheable_share=_share_of_prompts(rows, "cacheable_tokens"),
        cached_share=_share_of_prompts(rows, "cached_tokens"),
        **distributions,
    )
    if rows.generates:
        metrics.work_out_rates(requests.succeeded)
    else:
        metrics.output_tokens = None
        metrics.work_out_rates(requests.succeeded, metrics.input_tokens)
    return requests, metrics


def distribution_of(metric: Metric, rows: Samples) -> Distribution:
    """A server's metrics cover the requests that succeeded, and the client's cover all."""
    values = metric.values(rows)
    if metric.pooled:
        return _of_known(values)
    return distribution(values if metric.diagnostic else values[rows.succeeded])


def distribution(values: Floats) -> Distribution:
    """NaN stands for a value that was not measured, and is left out."""
    return _of_known(values[np.isfinite(values)])


def sending_rate(samples: pa.Table) -> float | None:
    sent = numbers(samples, "sent_s")
    sent = sent[np.isfinite(sent)]
    span = float(np.ptp(sent)) if len(sent) else 0
    return (len(sent) - 1) / span if span else None


def commonest_error(samples: pa.Table) -> str:
    """The kind that failed most requests, and the first message of that kind."""
    kinds = samples["error"].to_pylist()
    kind = Counter(filter(None, kinds)).most_common(1)[0][0]
    message = samples["error_message"][kinds.index(kind)].as_py()
    return f"{kind}: {message}" if message else str(kind)


def _of_known(values: NDArray[np.floating[Any]]) -> Distribution:
    """Reorders `values`, since a copy of a long run's chunk gaps is large."""
    if not len(values):
        return Distribution()
    mean = float(values.mean(dtype=np.float64))
    p50, p90, p95, p99, most = np.percentile(
        values, [50, 90, 95, 99, 100], overwrite_input=True
    ).tolist()
    return Distribution(mean=mean, p50=p50, p90=p90, p95=p95, p99=p99, max=most)


def _duration(samples: pa.Table) -> float | None:
    sent = numbers(samples, "sent_s")
    ended = np.fmax(numbers(samples, "ended_s"), numbers(samples, "last_token_s"))
    if np.isnan(sent).all() or np.isnan(ended).all():
        return None
    return float(np.nanmax(ended) - np.nanmin(sent))


def _total(counts: Floats) -> int | None:
    """None if any count is unknown: the sum of the others would pass for the whole."""
    return None if np.isnan(counts).any() else int(counts.sum())


def _counted(samples: pa.Table, name: str) -> dict[str, int] | None:
    if name not in samples.column_names or samples[name].null_count == samples.num_rows:
        return None
    return dict(Counter(filter(None, samples[name].to_pylist())).most_common())


def _share_of_prompts(rows: Samples, name: str) -> float | None:
    """Once any request has a count, one without has none: some servers leave out a 0."""
    some, prompts = rows[name][rows.succeeded], rows["input_tokens"][rows.succeeded]
    if np.isnan(some).all() or not prompts.sum() > 0:
        return None
    return float(np.minimum(np.nan_to_num(some), prompts).sum() / prompts.sum())


def _why_none_succeeded(samples: pa.Table) -> str:
    if not samples.num_rows:
        return "the client sent no request"
    return f"none of {samples.num_rows} requests succeeded; most often {commonest_error(samples)}"
