"""A client that fell behind for a while, on servers whose pace does or doesn't follow the load."""

import pytest

from infersweep.audit.judge import judge_stored
from infersweep.audit.limits import Limits
from infersweep.model.figures import withheld
from support.records import point_record, write_requests

STREAMS, TOKENS, ROUNDS = 200, 11, 10


def lost_figures(folder, tpot_s, busy_streams):
    """Each round has `busy_streams(round)` requests side by side, and the other streams wait."""
    rows, start = [], 0.0
    for number in range(ROUNDS):
        busy = busy_streams(number)
        last = start + 0.1 + (TOKENS - 1) * tpot_s(busy)
        times = {"sent_s": start, "first_token_s": start + 0.1, "last_token_s": last}
        rows += [times | {"ended_s": last, "output_tokens": TOKENS, "turn": 1}] * busy
        start = last
    write_requests(folder, rows)
    load = {"concurrency": STREAMS, "requests": len(rows), "output_tokens": TOKENS}
    findings = judge_stored(point_record(load=load), folder, Limits()).findings
    return withheld([each for each in findings if each.code == "load_not_reached"])


def mostly_short(number):
    return STREAMS if number < 2 else 150


def test_typical_latencies_stay_where_the_full_rounds_show_that_load_does_not_move_them(tmp_path):
    lost = lost_figures(tmp_path, lambda _: 0.05, mostly_short)
    assert {"output_tokens_per_s", "ttft_ms.p99", "steady.tpot_ms.max"} <= lost.keys()
    assert lost.keys().isdisjoint(["ttft_ms.mean", "tpot_ms.p50"])


@pytest.mark.parametrize(
    ("tpot_s", "busy_streams"),
    [(lambda busy: 0.04 + busy / 20_000, mostly_short), (lambda _: 0.05, lambda _: 150)],
    ids=["a batching server", "the load was never reached"],
)
def test_otherwise_they_are_withheld(tmp_path, tpot_s, busy_streams):
    assert {"ttft_ms.mean", "tpot_ms.p50"} <= lost_figures(tmp_path, tpot_s, busy_streams).keys()
