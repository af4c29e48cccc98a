"""Turns per-request samples into a point's figures. Every client's samples pass through here."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.errors import MeasurementError
from infersweep.load.measurement import Distribution, Metrics, Requests
from infersweep.load.samples import Floats, latencies_ms, numbers, succeeded


def summarize(samples: pa.Table, duration_s: float | None = None) -> tuple[Requests, Metrics]:
    """Raises MeasurementError when no request succeeded.

    `duration_s` is for samples that don't say when they were sent.
    """
    good = succeeded(samples)
    errors = Counter(kind for kind in samples["error"].to_pylist() if kind is not None)
    if not good.any():
        raise MeasurementError("no_success", _why_none_succeeded(samples))
    requests = Requests(
        attempted=len(good),
        succeeded=int(good.sum()),
        failed=errors.total(),
        errors=dict(errors.most_common()),
    )

    def of_good(column: str) -> Floats:
        return numbers(samples, column)[good]

    sent, output = of_good("sent_s"), of_good("output_tokens")
    latencies = latencies_ms(sent, of_good("first_token_s"), of_good("last_token_s"), output)
    duration = duration_s or _duration(samples)
    input_tokens, output_tokens = _total(of_good("input_tokens")), _total(output)
    both = None if input_tokens is None or output_tokens is None else input_tokens + output_tokens
    send_lag = numbers(samples, "sent_s") - numbers(samples, "scheduled_s")

    def per_second(amount: int | None) -> float | None:
        return amount / duration if amount is not None and duration else None

    return requests, Metrics(
        duration_s=duration,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        requests_per_s=per_second(requests.succeeded),
        output_tokens_per_s=per_second(output_tokens),
        total_tokens_per_s=per_second(both),
        ttft_ms=distribution(latencies["ttft_ms"]),
        tpot_ms=distribution(latencies["tpot_ms"]),
        itl_ms=_of_known(_chunk_gaps(samples, good)),
        e2e_ms=distribution(latencies["e2e_ms"]),
        first_answer_ms=distribution((of_good("first_answer_s") - sent) * 1e3),
        send_lag_ms=distribution(send_lag * 1e3),
        client_lag_ms=distribution(of_good("client_lag_ms")),
        achieved_rate=sending_rate(samples) if np.isfinite(send_lag).any() else None,
    )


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


def _chunk_gaps(samples: pa.Table, good: NDArray[np.bool_]) -> NDArray[np.float32]:
    column = samples["chunk_gaps_ms"]
    edges = np.flatnonzero(np.diff(good, prepend=False, append=False)).tolist()
    pieces: list[NDArray[Any]] = [np.empty(0, np.float32)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for chunk in column.slice(start, end - start).chunks:
            gaps = chunk.flatten()
            if len(gaps := gaps.drop_null() if gaps.null_count else gaps):
                pieces.append(np.from_dlpack(gaps))  # `to_numpy` would import pandas
    return np.concatenate(pieces)


def _duration(samples: pa.Table) -> float | None:
    sent = numbers(samples, "sent_s")
    ended = np.fmax(numbers(samples, "ended_s"), numbers(samples, "last_token_s"))
    if np.isnan(sent).all() or np.isnan(ended).all():
        return None
    return float(np.nanmax(ended) - np.nanmin(sent))


def _total(counts: Floats) -> int | None:
    """None if any count is unknown: the sum of the others would pass for the whole."""
    return None if np.isnan(counts).any() else int(counts.sum())


def _why_none_succeeded(samples: pa.Table) -> str:
    if not samples.num_rows:
        return "the client sent no request"
    return f"none of {samples.num_rows} requests succeeded; most often {commonest_error(samples)}"
