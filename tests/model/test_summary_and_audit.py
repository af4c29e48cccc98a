import numpy as np
import pyarrow as pa
import pytest

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.errors import MeasurementError
from infersweep.model.samples import SCHEMA
from infersweep.model.summary import distribution, summarize
from support.loads import load_of
from support.records import point_record


def table(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


def request(sent, **columns):
    """50 ms to the first token, 410 ms to the last, and 500 ms to the end."""
    return {
        "sent_s": sent,
        "first_token_s": sent + 0.05,
        "last_token_s": sent + 0.41,
        "ended_s": sent + 0.5,
        "chunk_gaps_ms": [40.0] * 9,
        "asked_input_tokens": 100,
        "asked_output_tokens": 40,
        "input_tokens": 100,
        "output_tokens": 40,
        "client_lag_ms": 0.1,
        "text_tokens": 40,
        "first_chunk_tokens": 1,
        **columns,
    }


def one_stream(count=20, **columns):
    return [request(number / 2, **columns) for number in range(count)]


def codes(rows, clock="client", **keys):
    samples = table(rows)
    requests, metrics = summarize(samples)
    load, facts = load_of(**keys).model_dump(mode="json"), {"clock": clock}
    record = point_record(load=load, requests=requests, metrics=metrics, workload=facts)
    return {finding.code for finding in judge(record, samples, Limits()).findings}


def test_figures_follow_their_definitions_and_leave_failures_out():
    failed = request(1.5, error="timeout", chunk_gaps_ms=[999.0], output_tokens=7)
    requests, metrics = summarize(table([request(0), failed, request(1)]))
    assert requests.model_dump() == {
        "attempted": 3,
        "succeeded": 2,
        "failed": 1,
        "errors": {"timeout": 1},
    }
    assert (metrics.duration_s, metrics.input_tokens, metrics.output_tokens) == (2, 200, 80)
    assert (metrics.requests_per_s, metrics.output_tokens_per_s) == (1, 40)
    assert metrics.total_tokens_per_s == 140
    assert metrics.ttft_ms.mean == pytest.approx(50)
    assert metrics.tpot_ms.p50 == pytest.approx(360 / 39)
    assert metrics.e2e_ms.max == pytest.approx(410)
    assert (metrics.itl_ms.mean, metrics.itl_ms.max) == (40, 40)
    assert (metrics.send_lag_ms.mean, metrics.achieved_rate) == (None, None)


def test_gaps_are_pooled_and_percentiles_interpolate():
    rows = [request(0, chunk_gaps_ms=[101.0]), request(1, chunk_gaps_ms=list(range(1, 101)))]
    itl = summarize(table(rows))[1].itl_ms
    assert (itl.mean, itl.p50, itl.p90, itl.p99, itl.max) == (51, 51, 91, 100, 101)


def test_what_was_not_measured_is_none():
    metrics = summarize(table([request(0, output_tokens=1, input_tokens=None), request(1)]))[1]
    assert (metrics.input_tokens, metrics.total_tokens_per_s) == (None, None)
    assert metrics.tpot_ms.max == pytest.approx(360 / 39)

    metrics = summarize(table([{}] * 20))[1]
    assert (metrics.duration_s, metrics.requests_per_s, metrics.itl_ms.p50) == (None, None, None)
    assert codes([{}] * 20) == codes([{}] * 20, rate=5, requests=20) == {"tokens_estimated"}


@pytest.mark.parametrize("rows", [[], [request(0, error="http_404")]])
def test_no_success_is_a_failure(rows):
    with pytest.raises(MeasurementError):
        summarize(table(rows))


def late(by, count=20):
    return [request(n / 2, scheduled_s=n / 2 - by) for n in range(count)]


RATE = {"rate": 2, "requests": 20}
ONE_FAILURE = [*one_stream(19), request(9.5, error="timeout")]
HICCUP = [*one_stream(19), request(9.5, client_lag_ms=200)]
EOS_FOR_EVER = [
    request(n / 2, last_token_s=n / 2 + 0.06, chunk_gaps_ms=[10.0], text_tokens=2)
    for n in range(20)
]
NO_TEXT = {"first_token_s": None, "last_token_s": None, "chunk_gaps_ms": []}
CASES = {
    "healthy": (one_stream(), {}, set()),
    "errors": (ONE_FAILURE, {}, {"errors"}),
    "errors allowed": (ONE_FAILURE, {"max_error_rate": 0.05}, set()),
    "short": (one_stream(output_tokens=10, text_tokens=10), {}, {"short_outputs"}),
    "short allowed": (one_stream(output_tokens=10, text_tokens=10), {"ignore_eos": False}, set()),
    "tokens without text": (EOS_FOR_EVER, {}, {"hidden_tokens"}),
    "one chunk of text": (
        [
            request(n / 2, last_token_s=n / 2 + 0.05, chunk_gaps_ms=[], text_tokens=1)
            for n in range(20)
        ],
        {},
        {"hidden_tokens"},
    ),
    "a slow close": (
        [row | {"output_tokens": 2, "asked_output_tokens": 2} for row in EOS_FOR_EVER],
        {},
        set(),
    ),
    "replies without text": (
        [*one_stream(15), *(request(n / 2, **NO_TEXT) for n in range(15, 20))],
        {},
        {"few_samples"},
    ),
    "estimated at the limit": (
        one_stream(output_tokens=39, tokens_estimated=True, finish_reason="length"),
        {},
        {"tokens_estimated"},
    ),
    "long prompts": (one_stream(input_tokens=110), {}, {"prompt_length"}),
    "a BOS token": (one_stream(asked_input_tokens=16, input_tokens=17), {}, set()),
    "a template": (one_stream(asked_input_tokens=16, input_tokens=46), {"endpoint": "chat"}, set()),
    "a long template": (one_stream(input_tokens=300), {"endpoint": "chat"}, {"prompt_length"}),
    "a declared template": (
        one_stream(input_tokens=300),
        {"endpoint": "chat", "max_template_tokens": 200},
        set(),
    ),
    "truncated chat": (one_stream(input_tokens=90), {"endpoint": "chat"}, {"prompt_length"}),
    "a hiccup": (HICCUP, {}, set()),
    "spells of lag": (
        [*one_stream(17), *(request(n / 2, client_lag_ms=40) for n in range(17, 20))],
        {},
        {"client_saturated"},
    ),
    "lag": (one_stream(client_lag_ms=8), {}, {"client_saturated"}),
    "lag that merges chunks": (
        [request(n / 2, first_token_s=n / 2 + 0.3, client_lag_ms=8) for n in range(20)],
        {},
        {"client_saturated"},
    ),
    "on schedule": (late(0.001), RATE, set()),
    "late by itself": (late(0.1), RATE, {"client_saturated", "load_not_reached"}),
    # A queue stands, and 20 requests show no room to spare.
    "late by its cap": (late(0.1), {**RATE, "concurrency": 1}, {"load_not_reached", "too_short"}),
    "slow, with no schedule": (one_stream(), {**RATE, "rate": 10}, {"load_not_reached"}),
    "half the streams": (one_stream(), {"concurrency": 2}, {"load_not_reached"}),
    "too few for the streams": (one_stream(), {"concurrency": 21}, {"load_not_reached"}),
    "cached": (one_stream(cached_tokens=64), {}, {"warm_cache"}),
    "cached prefix": (one_stream(cached_tokens=64), {"prefix_tokens": 64}, set()),
    "cached on request": (one_stream(cached_tokens=64), {"prefix_cache": "warm"}, set()),
    "few": (one_stream(9), {}, {"few_samples"}),
}


@pytest.mark.parametrize("case", CASES)
def test_findings(case):
    rows, keys, expected = CASES[case]
    assert codes(rows, **keys) == expected


def test_each_percentile_is_its_own_and_is_interpolated():
    assert distribution(np.arange(11.0) * 10).model_dump() == pytest.approx(
        {"mean": 50, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
    )


def test_lag_that_the_kernels_clock_keeps_out_of_the_times_spoils_nothing():
    assert codes(one_stream(client_lag_ms=15), clock="kernel") == set()
