"""Looks through a point's samples for reasons not to trust its figures.

A check that needs a column which the client left null finds nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infersweep.config.load import Load
from infersweep.launch.observation import Finding
from infersweep.load.findings import as_findings
from infersweep.load.measurement import Distribution, Metrics, Requests
from infersweep.load.samples import Floats, numbers, succeeded
from infersweep.load.summary import commonest_error, sending_rate

ENOUGH_SAMPLES = 10
SHORTFALL_SHARE = 0.02
TEXTLESS_SHARE = 0.1
TEXTLESS_FLOOR_GAPS = 4  # a reply may well end on a few tokens without text
TEXTLESS_FLOOR_S = 0.1  # and a busy server closes a stream late
DRIFT_SHARE = 0.02
DRIFT_FLOOR_TOKENS = 1
CACHED_SHARE = 0.1
CACHED_FLOOR_TOKENS = 4  # a BOS token, or first words that are alike by chance
LOAD_SHARE = 0.9
LATE_FLOOR_MS = 20
MEDIAN_LAG_FLOOR_MS = 5
MEAN_LAG_FLOOR_MS = 20  # higher, since one scheduling hiccup moves a mean
LAG_SHARE = 0.1
HARMLESS_LAG_SHARE = 0.25  # for a mean, and for lag that the times themselves don't hold
_TEXTLESS_REMEDY = (
    "Have special tokens sent, with load.extra_body: {skip_special_tokens: false} for vLLM and "
    "SGLang, or set load.ignore_eos: false."
)


@dataclass(frozen=True)
class _Point:
    load: Load
    samples: pa.Table
    requests: Requests
    metrics: Metrics
    good: NDArray[np.bool_]
    kernel_clock: bool

    def column(self, name: str) -> Floats:
        return numbers(self.samples, name)

    @property
    def opening(self) -> NDArray[np.bool_]:
        """The requests that aren't later turns of a conversation."""
        return ~(self.column("turn") > 1)

    @property
    def template_tokens(self) -> int:
        return self.load.max_template_tokens if self.load.endpoint == "chat" else 0


def audit(
    load: Load, samples: pa.Table, requests: Requests, metrics: Metrics, kernel_clock: bool = False
) -> list[Finding]:
    """`kernel_clock`: replies were timed as they arrived, however late the client read them."""
    point = _Point(load, samples, requests, metrics, succeeded(samples), kernel_clock)
    load_missed = _rate_missed if load.rate or load.replay else _concurrency_missed
    saturated = _client_saturated(point)
    return as_findings(
        {
            "errors": _errors(point),
            "short_outputs": _short_outputs(point) or _text_ended_early(point),
            "prompt_length": _prompt_length(point),
            "client_saturated": saturated,
            "load_not_reached": load_missed(point),
            "warm_cache": _warm_cache(point),
            "tokens_estimated": _tokens_estimated(point),
            "few_samples": _few_samples(point) or _textless_replies(point),
            "observation": None if saturated else _gaps_blurred(point),
        }
    )


def _errors(point: _Point) -> str | None:
    failed, attempted = point.requests.failed, point.requests.attempted
    if not failed or not attempted or failed / attempted <= point.load.max_error_rate:
        return None
    cause = "" if point.good.all() else f", most often with {commonest_error(point.samples)}"
    return (
        f"{failed} of {attempted} requests failed{cause}. The figures cover only the others. "
        "See the server's log; lower the load, or raise load.max_error_rate."
    )


def _short_outputs(point: _Point) -> str | None:
    if not point.load.ignore_eos:
        return None
    asked, got = point.column("asked_output_tokens"), point.column("output_tokens")
    at_limit = np.array([why == "length" for why in point.samples["finish_reason"].to_pylist()])
    # An estimate can fall short of a reply that the server says it ran to the limit.
    known = point.good & np.isfinite(asked - got)
    known &= ~((point.column("tokens_estimated") == 1) & at_limit)
    asked, got = asked[known], got[known]
    if np.maximum(asked - got, 0).sum() <= SHORTFALL_SHARE * asked.sum():
        return None
    return (
        f"Replies averaged {got.mean():.1f} tokens where {asked.mean():.1f} were asked. Either "
        "prompt and output overflow the server's context, or it doesn't honour ignore_eos. "
        "Raise its context length, or set load.ignore_eos: false to accept shorter replies."
    )


def _text_ended_early(point: _Point) -> str | None:
    """Past its EOS a model may give only special tokens, which count but have no text to time."""
    first, last, ended = map(point.column, ("first_token_s", "last_token_s", "ended_s"))
    gap_s = (point.metrics.itl_ms.mean or 0) / 1e3
    known = point.good & np.isfinite(ended - first)
    late = known & (ended - last > max(TEXTLESS_FLOOR_S, TEXTLESS_FLOOR_GAPS * gap_s))
    textless_s = 0.0
    for row in np.flatnonzero(late).tolist():
        gaps, tokens = point.samples["chunk_gaps_ms"][row], point.samples["output_tokens"][row]
        # A server may only be slow to close, so count what tokens without a chunk can explain.
        if gaps.is_valid and (unseen := (tokens.as_py() or 0) - len(gaps) - 1) > 0:
            textless_s += min(ended[row] - last[row], unseen * gap_s or math.inf)
    if textless_s <= TEXTLESS_SHARE * (whole_s := (ended - first)[known].sum()):
        return None
    return (
        f"The replies had no more text for the last {textless_s / whole_s:.0%} of their "
        f"generation, so TPOT and end-to-end latency are too low. {_TEXTLESS_REMEDY}"
    )


def _prompt_length(point: _Point) -> str | None:
    asked, got = point.column("asked_input_tokens"), point.column("input_tokens")
    known = point.good & point.opening & np.isfinite(asked - got)
    if not known.any():
        return None
    asked, got = asked[known], got[known]
    template = np.clip(np.median(got - asked), 0, point.template_tokens)
    drift = got - asked - template
    # A template's share varies with the messages in a prompt, so only the balance counts.
    off = abs(drift.mean()) if point.template_tokens else np.abs(drift).mean()
    floor = DRIFT_FLOOR_TOKENS if point.load.dataset == "random" or not template else template
    if off <= max(floor, DRIFT_SHARE * asked.mean()):
        return None
    remedy = "Set load.tokenizer to the server's own, and check that it doesn't truncate prompts."
    if point.load.endpoint == "chat":
        remedy += " If its chat template is that long, raise load.max_template_tokens."
    return (
        f"The server counted {got.mean():.1f} tokens per prompt where {asked.mean():.1f} were "
        f"asked. {remedy}"
    )


def _client_saturated(point: _Point) -> str | None:
    metrics = point.metrics
    streamed = metrics.ttft_ms.mean is not None
    name, latency = ("TTFT", metrics.ttft_ms) if streamed else ("latency", metrics.e2e_ms)
    lag, tpot = metrics.client_lag_ms, metrics.tpot_ms.p50
    share = HARMLESS_LAG_SHARE if point.kernel_clock else LAG_SHARE
    if late := _material(lag, latency, share):
        cause = f"read replies {late[0]:.1f} ms late, against a {name} of {late[1]:.1f} ms"
    elif lag.p50 and tpot and lag.p50 > max(tpot, MEDIAN_LAG_FLOOR_MS):
        cause = f"read replies {lag.p50:.1f} ms late, with a token every {tpot:.1f} ms"
    elif not point.load.concurrency and (late := _material(metrics.send_lag_ms, latency, share)):
        cause = f"sent requests {late[0]:.1f} ms late, against a {name} of {late[1]:.1f} ms"
    else:
        return None
    return (
        f"The client {cause}, so the figures partly measure the client. Give it idle cores "
        "(load.cpus) and more load.workers, or run it on another machine."
    )


def _gaps_blurred(point: _Point) -> str | None:
    lag, tpot = point.metrics.client_lag_ms.p90, point.metrics.tpot_ms.p50
    if not lag or not tpot or lag <= max(tpot, MEAN_LAG_FLOOR_MS):
        return None
    return (
        f"For a tenth of the requests the client was over {lag:.0f} ms behind, with a token every "
        f"{tpot:.1f} ms, so the upper percentiles of itl_ms are too high. If you need them, give "
        "it idle cores (load.cpus) and more load.workers."
    )


def _material(lag: Distribution, latency: Distribution, share: float) -> tuple[float, float] | None:
    for late, whole, floor_ms, limit in (
        (lag.p50, latency.p50, MEDIAN_LAG_FLOOR_MS, share),
        (lag.mean, latency.mean, MEAN_LAG_FLOOR_MS, HARMLESS_LAG_SHARE),
    ):
        if late is not None and whole is not None and late > max(floor_ms, limit * whole):
            return late, whole
    return None


def _rate_missed(point: _Point) -> str | None:
    load, lag, e2e = point.load, point.metrics.send_lag_ms, point.metrics.e2e_ms
    achieved = sending_rate(point.samples)
    if lag.mean is not None:
        if lag.mean <= max(LATE_FLOOR_MS, (1 - LOAD_SHARE) * (e2e.mean or 0)):
            return None
        cause = f"Requests went out {lag.mean:.0f} ms late on average, which no latency includes"
    else:
        # With no schedule to compare, allow for what chance does to a short run's rate.
        shape = {"constant": math.inf, "poisson": 1, "gamma": load.burstiness}[load.arrival]
        chance = 1 + 4 / math.sqrt(shape * len(point.good))
        if not load.rate or not achieved or achieved * chance >= LOAD_SHARE * load.rate:
            return None
        cause = "The client fell behind the rate"
    if load.rate and achieved:
        cause += f"; {achieved:.3g} were sent per second where {load.rate:g} were asked"
    if load.concurrency:
        return f"{cause}. Raise or remove the cap, load.concurrency, or lower the rate."
    return f"{cause}. Give the client more cores and load.workers, or lower the rate."


def _concurrency_missed(point: _Point) -> str | None:
    streams = point.load.concurrency
    if not streams:
        return None
    if (started := int(point.opening.sum())) < streams:
        what = "conversations" if point.load.turns > 1 else "requests"
        return f"{started} {what} can't keep {streams} streams busy. Send more requests."
    sent = point.column("sent_s")
    ended = np.fmax(point.column("ended_s"), point.column("last_token_s"))
    if not np.isfinite(ended - sent).all():
        return None
    # From the end of the first wave until the streams begin to run out of work.
    starts = np.sort(sent[point.opening])
    begin, end = starts[streams - 1], starts[-1]
    if end <= begin:
        return None
    busy_s = (np.clip(ended, begin, end) - np.clip(sent, begin, end)).sum()
    reached = busy_s / (end - begin)
    pause_ms = 1e3 * (streams * (end - begin) - busy_s) / len(sent)
    if reached >= LOAD_SHARE * streams or pause_ms <= LATE_FLOOR_MS:
        return None
    return (
        f"On average {reached:.1f} requests were in flight where {streams} were asked. Give the "
        "client more cores, and check for a limit on its connections."
    )


def _warm_cache(point: _Point) -> str | None:
    load = point.load
    is_trace = load.replay or getattr(load.dataset, "format", None) == "mooncake"
    if load.prefix_cache == "warm" or is_trace:
        return None
    cached, prompt = point.column("cached_tokens"), point.column("input_tokens")
    known = point.good & point.opening & np.isfinite(prompt - cached)
    expected = load.prefix_tokens + point.template_tokens + CACHED_FLOOR_TOKENS
    if np.maximum(cached[known] - expected, 0).sum() <= CACHED_SHARE * prompt[known].sum():
        return None
    return (
        f"The server found {cached[known].sum() / prompt[known].sum():.0%} of the prompt tokens "
        "in its cache, which was meant to be cold. Restart it (server.restart: point), pick "
        "another load.seed, or declare load.prefix_cache: warm."
    )


def _tokens_estimated(point: _Point) -> str | None:
    if not (count := int((point.column("tokens_estimated")[point.good] == 1).sum())):
        return None
    return (
        f"{count} of {point.good.sum()} replies came without the server's usage counts, so the "
        "client counted their tokens itself. Turn on usage reporting in the server."
    )


def _few_samples(point: _Point) -> str | None:
    if (count := int(point.good.sum())) >= ENOUGH_SAMPLES:
        return None
    return f"Only {count} requests succeeded, so the percentiles say little. Send more requests."


def _textless_replies(point: _Point) -> str | None:
    textless = np.isfinite(point.column("ended_s")) & np.isnan(point.column("last_token_s"))
    if (count := int(textless[point.good].sum())) <= TEXTLESS_SHARE * point.good.sum():
        return None
    return (
        f"{count} of {point.good.sum()} replies had tokens but no text, so the latencies leave "
        f"them out. {_TEXTLESS_REMEDY}"
    )
