"""Each tool's figures, in our definitions. Expected values are read off the files."""

import json
import shutil

import pytest
from pytest import approx

from infersweep.model.samples import read_samples

NOTHING = dict.fromkeys(("mean", "p50", "p90", "p95", "p99", "max"))


def samples(imports):
    (run,) = imports.folder.glob("runs/*")
    return read_samples(run).to_pydict()


def codes(point):
    return [finding["code"] for finding in point["validity"]["findings"]]


def test_vllm_serve_keeps_its_figures_and_gains_percentiles_from_its_requests(imports, fixtures):
    point = imports.one(fixtures / "bench_serve.json")
    metrics = point["metrics"]
    assert point["imported"]["tool"] == "vllm bench serve"
    assert point["requests"] == {"attempted": 4, "succeeded": 4, "failed": 0, "errors": {}}
    assert metrics["output_tokens_per_s"] == approx(5.07415)
    assert metrics["total_tokens_per_s"] == approx(25.37075)
    assert metrics["ttft_ms"]["p50"] == approx(1710.488)
    assert metrics["tpot_ms"]["mean"] == approx(211.5471)
    assert metrics["itl_ms"]["max"] > metrics["itl_ms"]["p99"] == approx(1123.036)
    assert "ttft_ms" in point["imported"]["unlike_metrics"]
    assert samples(imports)["output_tokens"] == [8] * 4
    assert point["settings"]["hardware"] is None
    assert "rate" not in point["settings"]["load"]


def test_a_run_in_which_every_request_failed_is_no_result(imports, fixtures):
    (outcome,) = imports(fixtures / "bench_serve_all_failed.json")
    assert "every request failed (0 of 2" in outcome.problem
    assert imports.points() == []


@pytest.mark.parametrize(("completed", "valid"), [(99, True), (98, False)])
def test_more_than_one_failure_in_a_hundred_makes_a_point_invalid(imports, saved, completed, valid):
    run = {"num_prompts": 100, "completed": completed, "duration": 2, "total_input_tokens": 9}
    point = imports.one(saved(run))
    assert point["requests"]["failed"] == 100 - completed
    assert point["validity"]["valid"] is valid


def test_throughput_files_give_no_output_rate_by_themselves(imports, fixtures):
    metrics = imports.one(fixtures / "bench_throughput.json")["metrics"]
    assert metrics["total_tokens_per_s"] == approx(26.89322)
    assert metrics["output_tokens_per_s"] is None
    assert metrics["ttft_ms"] == NOTHING


def test_lengths_that_fit_a_throughput_total_give_the_output_rate(imports, fixtures):
    sets = ["load.input_tokens=32", "load.output_tokens=8"]
    point = imports.one(fixtures / "bench_throughput.json", sets=sets)
    assert point["metrics"]["output_tokens_per_s"] == approx(32 / 5.949454)
    assert point["validity"]["valid"]


def test_lengths_that_did_not_run_give_no_output_rate(imports, fixtures):
    sets = ["load.input_tokens=16", "load.output_tokens=4"]
    point = imports.one(fixtures / "bench_throughput.json", sets=sets)
    assert point["metrics"]["output_tokens_per_s"] is None
    assert codes(point) == ["prompt_length"]


def test_sglang_tpot_ends_at_the_last_text_where_its_requests_are_listed(imports, fixtures):
    point = imports.one(fixtures / "sglang.jsonl")
    assert point["metrics"]["tpot_ms"]["mean"] == approx(6.072036, rel=1e-5)  # it says 6.0905
    assert point["imported"]["unlike_metrics"] == {}
    assert point["settings"]["load"]["input_tokens"] == 128
    assert "engine" not in point["settings"]["server"]


def test_sglang_without_details_is_marked_where_it_differs(imports, fixtures, saved):
    run = json.loads((fixtures / "sglang.jsonl").read_text())
    run = {key: value for key, value in run.items() if not isinstance(value, list)}
    run |= {"random_range_ratio": 0, "total_output_tokens_retokenized": 40}
    point = imports.one(saved(run))
    assert point["settings"]["load"]["output_tokens"] == {"min": 1, "max": 64}
    assert point["imported"]["unlike_metrics"].keys() == {"tpot_ms", "e2e_ms"}
    assert point["requests"]["failed"] is None
    assert codes(point) == ["tokens_estimated"]


@pytest.mark.parametrize(
    ("server", "gpus"),
    [
        ({"dp_size": 1, "disaggregation_mode": "null"}, 2),
        ({"dp_size": 2, "pp_size": 3}, 12),
        ({"dp_size": 2, "enable_dp_attention": True}, 2),
        ({"disaggregation_mode": "decode"}, None),
    ],
)
def test_sglangs_gpus_are_all_counted_or_unknown(imports, fixtures, saved, server, gpus):
    run = json.loads((fixtures / "sglang.jsonl").read_text())
    point = imports.one(saved(run | {"server_info": {"tp_size": 2, **server}}))
    assert point["provenance"]["gpu_count"] == gpus


def test_aiperf_inter_token_latency_is_our_tpot(imports, fixtures, tmp_path):
    summary = shutil.copy(fixtures / "profile_export_aiperf.json", tmp_path / "alone.json")
    metrics = imports.one(summary)["metrics"]
    assert metrics["tpot_ms"]["p99"] == approx(6.064087)
    assert metrics["itl_ms"]["p99"] == approx(8.097939)
    assert metrics["output_tokens_per_s"] == approx(512 / 0.8384474)


def test_aiperfs_two_files_are_one_point_with_samples(imports, fixtures):
    outcomes = imports(fixtures / "profile_export.jsonl", fixtures / "profile_export_aiperf.json")
    assert [outcome.status for outcome in outcomes] == ["added", "present"]
    assert imports.points()[0]["settings"]["load"]["concurrency"] == 4
    assert samples(imports)["input_tokens"] == [128] * 8


def test_aiperf_records_alone_give_the_summarys_figures(imports, fixtures, tmp_path):
    metrics = imports.one(shutil.copy(fixtures / "profile_export.jsonl", tmp_path / "a"))["metrics"]
    assert metrics["duration_s"] == approx(0.8384474)
    assert metrics["ttft_ms"]["mean"] == approx(44.4278)


def test_aiperf_records_of_another_run_are_not_taken(imports, fixtures, tmp_path, saved):
    shutil.copy(fixtures / "profile_export.jsonl", tmp_path)
    summary = json.loads((fixtures / "profile_export_aiperf.json").read_text())
    summary["request_latency"] = {"unit": "sec", "avg": 2}
    summary["was_cancelled"] = True
    point = imports.one(saved(summary, "profile_export_aiperf.json"))
    assert point["metrics"]["e2e_ms"]["mean"] == 2000
    assert codes(point) == ["load_not_reached"]


def guidellm_report(requests):
    def spread(mean, count=2):
        return {"successful": {"mean": mean, "count": count}}

    benchmark = {
        "config": {"strategy": {"type_": "concurrent", "streams": 2}, "backend": {"model": "m"}},
        "start_time": 100,
        "duration": 4,
        "requests": {"successful": requests},
        "metrics": {
            "request_totals": {"successful": 2, "errored": 0, "incomplete": 1},
            "request_latency": spread(2.5),
            "time_to_first_token_ms": spread(500),
            "time_per_output_token_ms": spread(250),
            "inter_token_latency_ms": spread(200, count=20),
            "prompt_token_count": spread(30),
            "output_token_count": spread(11),
        },
    }
    return {"args": {"data": ["prompt_tokens=30,output_tokens=11"]}, "benchmarks": [benchmark]}


def test_guidellm_tpot_leaves_out_the_first_token_and_seconds_become_ms(imports, saved):
    point = imports.one(saved(guidellm_report([])))
    metrics = point["metrics"]
    assert (metrics["tpot_ms"]["mean"], metrics["e2e_ms"]["mean"]) == (200, 2500)
    assert (metrics["itl_ms"], metrics["output_tokens_per_s"]) == (NOTHING, 5.5)
    assert point["imported"]["unlike_metrics"].keys() == {"tpot_ms", "e2e_ms"}
    assert point["settings"]["load"] == {
        "client": "guidellm",
        "concurrency": 2,
        "input_tokens": 30,
        "output_tokens": 11,
    }


def test_guidellm_requests_give_latencies_by_our_definitions(imports, saved):
    def request(last):
        times = {"request_start": 100, "first_token_iteration": 100.5, "last_token_iteration": last}
        return {"info": {"timings": times}, "prompt_tokens": 30, "output_tokens": 11}

    point = imports.one(saved(guidellm_report([request(101.5), request(103.5)])))
    assert point["metrics"]["tpot_ms"]["max"] == approx(300)
    assert point["imported"]["unlike_metrics"] == {}


DISAGGREGATED = {
    "hw": "x",
    "num_prefill_gpu": 2,
    "num_decode_gpu": 8,
    "tput_per_gpu": 100,
    "output_tput_per_gpu": 25,
    "input_tput_per_gpu": 400,
    "median_ttft": 0.25,
}


def test_inferencex_output_rate_is_per_decode_gpu(imports, saved):
    point = imports.one(saved(DISAGGREGATED))
    metrics = point["metrics"]
    assert (metrics["output_tokens_per_s"], metrics["total_tokens_per_s"]) == (200, 1000)
    assert (point["provenance"]["gpu_count"], metrics["ttft_ms"]["p50"]) == (10, 250)


def test_inferencex_rates_with_unknown_divisors_are_refused(imports, saved):
    run = {key: value for key, value in DISAGGREGATED.items() if not key.startswith("num_")}
    assert "don't add up" in imports(saved(run | {"tp": 10}))[0].problem
