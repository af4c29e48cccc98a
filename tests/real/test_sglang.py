import pytest

from support.real_sweeps import doubts, records, sglang_on_cpu, sweep, token_counts

pytestmark = [pytest.mark.real("sglang"), pytest.mark.timeout(1800)]


def test_both_apis_give_exact_counts_and_no_stale_gauge(tmp_path):
    server = sglang_on_cpu()
    server["args"]["disable-radix-cache"] = False
    load = {"input_tokens": 64, "output_tokens": 12, "requests": 4, "concurrency": 2}
    experiment = {"server": server, "load": load}
    experiment["sweep"] = {"load.endpoint": ["completions", "chat"]}

    points = records(sweep(experiment, tmp_path)).values()

    assert len(points) == 2
    for point in points:
        succeeded, failed, _, output_tokens = token_counts(point)
        assert (succeeded, failed, output_tokens) == (4, 0, 48)
        assert doubts(point) == []
        assert point["provenance"]["engine_version"] == "0.5.23"
        assert "running_max" not in point["observed"]["details"]["metrics"]["server"]


def test_a_context_that_is_too_long_is_named(tmp_path):
    server = sglang_on_cpu()
    server["args"]["context-length"] = 100_000

    (failure,) = records(sweep({"server": server}, tmp_path, expect=1), "failed").values()

    assert failure["cause"] == "context_too_long"
    assert "Lower `context-length`" in failure["error"]
