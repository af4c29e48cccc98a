"""The one table of metrics.

results.csv, the pages, `slo`, `compare` and the reference all follow from `TABLE`. Reading an
experiment imports this, so it imports nothing heavy.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from infersweep.model.findings import DURATION, GPUS, OUTPUT_TOKENS
from infersweep.model.measurement import STATISTICS, ReplyCheck
from infersweep.model.metric import MIX, STEADY, Metric

if TYPE_CHECKING:
    from infersweep.model.records import PointRecord

_TOKEN_RATE = (DURATION, OUTPUT_TOKENS)


class _Figures(dict[str, Metric]):
    """It lists a point's own figures, and finds those of any class too, as `mix.NAME.FIGURE`."""

    def __missing__(self, name: str) -> Metric:
        if name not in self:
            raise KeyError(name)
        _, class_name, figure = name.split(".", 2)
        return self[figure].of_class(class_name)

    def __contains__(self, name: object) -> bool:
        if not (isinstance(name, str) and name.startswith(MIX)):
            return super().__contains__(name)
        figure = self.get(name.removeprefix(MIX).partition(".")[2])
        return figure is not None and figure.has_classes


def _over(amount: float | None, divisor: float | None) -> float | None:
    return amount / divisor if amount is not None and divisor else None


def _gpu_hours_per_million(point: "PointRecord", tokens_per_s: float | None) -> float | None:
    return _over((point.provenance.gpu_count or 1) / 3600 * 1e6, tokens_per_s)


def _cached_share(point: "PointRecord") -> float | None:
    """The server's metrics stand in only beside the hits that the workload allows."""
    metrics = point.metrics
    if metrics.cached_share is not None or metrics.cacheable_share is None:
        return metrics.cached_share
    return point.observed.headline.get("prefix_cache_hit_rate")


def _checked(
    hits: tuple[ReplyCheck, ...], others: tuple[ReplyCheck, ...]
) -> "Callable[[PointRecord], float | None]":
    def share(point: "PointRecord") -> float | None:
        if not (counts := point.requests.checked):
            return None
        hit, other = (sum(counts.get(name, 0) for name in some) for some in (hits, others))
        return _over(hit, hit + other)

    return share


TABLE = (
    Metric(
        "requests_per_s",
        "request throughput",
        "requests/s",
        "The requests that succeeded, over `duration_s`.",
        of_point=lambda point: point.metrics.requests_per_s,
        heading="req/s",
        rests_on=(DURATION,),
        steady=True,
    ),
    Metric(
        "output_tokens_per_s",
        "output throughput",
        "tokens/s",
        "Their output tokens, over `duration_s`.",
        of_point=lambda point: point.metrics.output_tokens_per_s,
        heading="output tok/s",
        rests_on=_TOKEN_RATE,
        steady=True,
    ),
    Metric(
        "total_tokens_per_s",
        "prompt + output throughput",
        "tokens/s",
        "Their prompt and output tokens, over `duration_s`.",
        of_point=lambda point: point.metrics.total_tokens_per_s,
        heading="total tok/s",
        tables="wide",
        rests_on=_TOKEN_RATE,
        steady=True,
    ),
    Metric(
        "ttft_ms",
        "TTFT",
        "ms",
        "From sending a request to its first chunk with generated text, reasoning included.",
        higher_is_better=False,
        of_requests=lambda rows: (rows["first_token_s"] - rows["sent_s"]) * 1e3,
        rests_on=(),
    ),
    Metric(
        "tpot_ms",
        "TPOT",
        "ms",
        "For each request: (last text chunk − first) / (output tokens − 1).",
        higher_is_better=False,
        of_requests=lambda rows: (
            (rows["last_token_s"] - rows["first_token_s"]) * 1e3 / rows.tokens_after_first
        ),
        rests_on=(OUTPUT_TOKENS,),
    ),
    Metric(
        "itl_ms",
        "ITL",
        "ms",
        "The gaps between text chunks, pooled over requests. A chunk can hold several tokens.",
        higher_is_better=False,
        of_requests=lambda rows: rows.chunk_gaps_ms(),
        pooled=True,
        tables="none",
        rests_on=(),
    ),
    Metric(
        "e2e_ms",
        "end-to-end latency",
        "ms",
        "From sending a request to its last text chunk, or to the end of an unstreamed reply.",
        higher_is_better=False,
        of_requests=lambda rows: (rows["last_token_s"] - rows["sent_s"]) * 1e3,
        heading="e2e",
        tables="wide",
        in_tables=("p50",),
        rests_on=(),
    ),
    Metric(
        "first_answer_ms",
        "time to the first answer token",
        "ms",
        "From sending a request to its first text that is not reasoning.",
        higher_is_better=False,
        of_requests=lambda rows: (rows["first_answer_s"] - rows["sent_s"]) * 1e3,
        tables="none",
        rests_on=(),
    ),
    Metric(
        "session_s",
        "session time",
        "s",
        "From a session's first request to its last reply, pauses included. Only whole ones count.",
        higher_is_better=False,
        of_requests=lambda rows: rows["session_s"],
        heading="session",
        tables="wide",
        in_tables=("p50",),
        rests_on=("e2e_ms",),
    ),
    Metric(
        "upload_ms",
        "upload",
        "ms",
        "For a body over 64 kB: from sending to when the system took its last byte. TTFT has it.",
        higher_is_better=False,
        of_requests=lambda rows: rows["upload_ms"],
        diagnostic=True,
    ),
    Metric(
        "send_lag_ms",
        "wait to be sent",
        "ms",
        "Under a rate or a replay: from a request's scheduled time to its real one.",
        higher_is_better=False,
        of_requests=lambda rows: (rows["sent_s"] - rows["scheduled_s"]) * 1e3,
        diagnostic=True,
    ),
    Metric(
        "client_lag_ms",
        "client's own lag",
        "ms",
        "How far behind the client was in reading, at a request's first token.",
        higher_is_better=False,
        of_requests=lambda rows: rows["client_lag_ms"],
        diagnostic=True,
    ),
    Metric(
        "output_tokens_per_s_per_gpu",
        "output per GPU",
        "tokens/s",
        "`output_tokens_per_s` over all of the server's GPUs.",
        of_point=lambda point: _over(point.metrics.output_tokens_per_s, point.provenance.gpu_count),
        made_from="output_tokens_per_s",
        heading="output tok/s/GPU",
        tables="wide",
        rests_on=(*_TOKEN_RATE, GPUS),
        steady=True,
    ),
    Metric(
        "total_tokens_per_s_per_gpu",
        "prompt + output per GPU",
        "tokens/s",
        "`total_tokens_per_s` over all of the server's GPUs.",
        of_point=lambda point: _over(point.metrics.total_tokens_per_s, point.provenance.gpu_count),
        made_from="total_tokens_per_s",
        heading="total tok/s/GPU",
        tables="wide",
        rests_on=(*_TOKEN_RATE, GPUS),
        steady=True,
    ),
    Metric(
        "tokens_per_s_per_user",
        "speed per user",
        "tokens/s",
        "1000 / `tpot_ms.p50`.",
        of_point=lambda point: _over(1000, point.metrics.tpot_ms.p50),
        made_from="tpot_ms",
        heading="tok/s/user",
        tables="wide",
        rests_on=("tpot_ms", "tpot_ms.p50", OUTPUT_TOKENS),
        steady=True,
    ),
    Metric(
        "goodput_requests_per_s",
        "goodput",
        "requests/s",
        "The requests that kept within the SLO, over `duration_s`.",
        needs="slo",
        heading="goodput req/s",
        tables="wide",
        rests_on=(DURATION,),
        steady=True,
    ),
    Metric(
        "goodput_tokens_per_s",
        "output goodput",
        "tokens/s",
        "The output tokens of those requests, over `duration_s`.",
        needs="slo",
        tables="none",
        rests_on=_TOKEN_RATE,
        steady=True,
    ),
    Metric(
        "slo_attainment",
        "SLO attainment",
        "%",
        "The share of all requests that kept within the SLO.",
        needs="slo",
        heading="requests within limits",
        rests_on=(),
        steady=True,
    ),
    # `of_point` gives a cost in GPU-hours, which `priced` multiplies by the price.
    Metric(
        "cost_per_million_output_tokens",
        "cost",
        "per 1M output tokens",
        "What the server's GPUs cost while it makes a million output tokens.",
        higher_is_better=False,
        of_point=lambda point: _gpu_hours_per_million(point, point.metrics.output_tokens_per_s),
        needs="cost",
        made_from="output_tokens_per_s",
        heading="cost/1M output",
        rests_on=(*_TOKEN_RATE, GPUS),
        steady=True,
    ),
    Metric(
        "cost_per_million_total_tokens",
        "cost",
        "per 1M tokens in all",
        "The same, for a million prompt and output tokens.",
        higher_is_better=False,
        of_point=lambda point: _gpu_hours_per_million(point, point.metrics.total_tokens_per_s),
        needs="cost",
        made_from="total_tokens_per_s",
        tables="none",
        rests_on=(*_TOKEN_RATE, GPUS),
        steady=True,
    ),
    Metric(
        "joules_per_output_token",
        "energy",
        "J/output token",
        "The energy that the server's GPUs drew, over the output tokens.",
        higher_is_better=False,
        of_point=lambda point: _over(
            point.observed.headline.get("energy_j"), point.metrics.output_tokens
        ),
        heading="J/output token",
        rests_on=(*_TOKEN_RATE, GPUS),
    ),
    Metric(
        "speculation_acceptance_rate",
        "speculation acceptance rate",
        "%",
        "The share of drafted tokens that were accepted, by the server's own metrics.",
        of_point=lambda point: point.observed.headline.get("speculation_acceptance_rate"),
        heading="acceptance rate",
        rests_on=(),
    ),
    Metric(
        "cacheable_share",
        "cache hits that the workload allows",
        "%",
        "The share of the prompt tokens that a prefix cache of any size would have held.",
        of_point=lambda point: point.metrics.cacheable_share,
        heading="cacheable",
        tables="wide",
        rests_on=(),
    ),
    Metric(
        "cached_share",
        "cache hits that the server reports",
        "%",
        "The share of the prompt tokens that its replies call cached, or else its own metrics.",
        of_point=_cached_share,
        heading="cached",
        tables="wide",
        rests_on=(),
    ),
    Metric(
        "tool_call_share",
        "replies that call a tool",
        "%",
        "Of the replies to requests that offered tools, the share that called one.",
        of_point=_checked(("valid_call", "malformed_call"), ("no_call",)),
        heading="tool calls",
        tables="wide",
        rests_on=(),
    ),
    Metric(
        "valid_tool_call_share",
        "well-formed tool calls",
        "%",
        "Of those that called, the share whose calls name a tool on offer and fit its schema.",
        of_point=_checked(("valid_call",), ("malformed_call",)),
        heading="valid calls",
        tables="wide",
        rests_on=(),
    ),
    Metric(
        "valid_json_share",
        "replies that fit their schema",
        "%",
        "Of the replies to requests with a `response_format`, the share valid against it.",
        of_point=_checked(("valid_json",), ("invalid_json",)),
        heading="valid JSON",
        tables="wide",
        rests_on=(),
    ),
    Metric(
        "capacity",
        "highest load within the SLO",
        "streams or requests/s",
        "What a `search` finds.",
        needs="search",
        tables="none",
        rests_on=(),
    ),
)

# The metrics that have a value for each request, and are stored as a distribution.
DISTRIBUTIONS = {metric.name: metric for metric in TABLE if metric.of_requests}
# Every figure that a point can be judged by: a distribution counts once for each statistic.
METRICS = _Figures(
    (figure.name, figure)
    for metric in TABLE
    if not metric.diagnostic
    for figure in (map(metric.statistic, STATISTICS) if metric.of_requests else [metric])
)
METRICS |= {STEADY + name: m.in_steady_window() for name, m in METRICS.items() if m.steady}
# Compared in every scenario, beside the primary metric.
HEADLINE = ("output_tokens_per_s", "ttft_ms.p50", "ttft_ms.p99", "tpot_ms.p50", "e2e_ms.p50")
