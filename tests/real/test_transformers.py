import pytest

from support.real_sweeps import doubts, example, records, sweep, token_counts, venv

pytestmark = pytest.mark.real("transformers")


def test_the_cpu_example_measures_a_real_model(tmp_path):
    experiment = example("smollm-cpu")
    experiment["server"]["runtime"] = venv("transformers")
    experiment["load"] |= {"input_tokens": 24, "output_tokens": 6, "rounds": 2}
    experiment["variants"] = {"batched": experiment["variants"]["batched"]}
    experiment["sweep"] = {"load.concurrency": [1, 2]}

    points = records(sweep(experiment, tmp_path)).values()

    assert sorted(map(token_counts, points)) == [(2, 0, 48, 12), (4, 0, 96, 24)]
    for point in points:
        assert not point["simulated"]
        assert doubts(point, "buffered") == []
        assert point["metrics"]["ttft_ms"]["p50"] > 0
        assert point["provenance"]["engine_version"].startswith("5.")
