"""Result files that other people published. Expected values are read off the files."""

import json

import pytest
from pytest import approx

from infersweep.config.overrides import value_at
from support.needs import outside_data

# file -> output tokens/s, total tokens/s, mean TTFT, TPOT, ITL and end-to-end latency in ms
FIGURES = {
    "vllm_serve/2025-11_dsr1_trt_detailed": (462.055, 928.629, 101.154, 8.30109, 82.4763, 7711.65),
    "vllm_serve/2026-04_disagg_gptoss_c32": (2985.56, 5971.12, 327.792, 10.3517, 10.3517, 10917.6),
    "vllm_serve/2026-06_kimi_c4": (221.424, 445.014, 317.086, 17.2941, 48.6989, 16175.9),
    "inferencemax/single_dsr1_trt_conc4": (462.055, 928.629, 101.154, 8.30109, 82.4763, 7711.65),
    "inferencemax/single_kimi_mtp_conc4": (221.424, 445.014, 317.086, 17.2941, 48.6989, 16175.9),
    "inferencemax/single_agentic_dsr1_conc16": (362.733, 9691.52, 4539.96, 32.181, None, 95416.5),
    "aiperf/2025-10_records_layout": (
        2320.72,
        70574 / 9.317789,
        2343.22,
        27.7631,
        27.7552,
        9059.66,
    ),
    "aiperf/2025-12_agg_trtllm_c96": (3899.08, 26092.7, 934.843, 16.0012, 15.9877, 3418.54),
    "aiperf/2026-01_qwen_c2_telemetry": (100.651, 150.985, 36.4553, 18.6527, 18.6497, 3747.75),
    "guidellm/2025-06_stripped": (5888 / 29.9972, 17715 / 29.9972, 16.7925, 4.94161, None, 644.474),
}
PATHS = ["output_tokens_per_s", "total_tokens_per_s"]
PATHS += [f"{name}_ms.mean" for name in ("ttft", "tpot", "itl", "e2e")]


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.data
def test_a_file_of_one_run_imports_with_its_figures(imports, name):
    point = imports.one(outside_data(f"{name}.json"))
    expected = [figure and approx(figure, rel=1e-5) for figure in FIGURES[name]]
    assert [value_at(point["metrics"], path) for path in PATHS] == expected
    assert point["validity"]["valid"] is (name != "aiperf/2025-10_records_layout")


@pytest.mark.data
def test_a_file_of_zeros_is_refused(imports):
    (outcome,) = imports(outside_data("vllm_serve/2026-06_minimax_c64_all_failed.json"))
    assert "0 of 640" in outcome.problem


@pytest.mark.parametrize("kind", ["offline", "online"])
@pytest.mark.data
def test_each_line_of_an_sglang_file_is_a_point(imports, kind):
    file = outside_data(f"sglang_bench_serving/2024-12_llama70b_{kind}.jsonl")
    lines = map(json.loads, file.read_text().splitlines())
    for line, outcome in zip(lines, imports(file), strict=True):
        metrics = outcome.record.metrics
        assert metrics.output_tokens_per_s == approx(line["output_throughput"])
        assert (metrics.ttft_ms.p50, metrics.ttft_ms.mean) == (line["median_ttft_ms"], None)
    assert len(imports.points()) == 7


@pytest.mark.data
def test_each_entry_of_an_inferencex_table_is_a_point_of_its_own(imports):
    file = outside_data("inferencemax/2025-11_agg_dsr1_1k8k.json")
    for entry, outcome in zip(json.loads(file.read_text()), imports(file), strict=True):
        metrics = outcome.record.metrics
        assert metrics.output_tokens_per_s == approx(entry["output_tput_per_gpu"] * entry["tp"])
        assert metrics.tpot_ms.p99 == approx(entry["p99_tpot"] * 1000)
    assert [point["repeat"] for point in imports.points()] == [1] * 66


@pytest.mark.data
def test_each_benchmark_of_a_guidellm_report_is_a_point(imports):
    first, second = (o.record for o in imports(outside_data("guidellm/2026-08_report_v2.json")))
    assert [record.settings["load"]["rate"] for record in (first, second)] == [2, 4]
    assert first.metrics.tpot_ms.mean == approx(1.150846)
    assert first.metrics.e2e_ms.mean == approx(19.7891)
    assert first.metrics.output_tokens_per_s == approx(16 / 5.019648)
