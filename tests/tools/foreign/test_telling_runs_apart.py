"""Whatever tells runs apart in a file tells their points apart."""

import json

import pytest

from infersweep.tools.foreign.importing import importer_for

VLLM = {"duration": 10, "completed": 10, "total_input_tokens": 1000, "total_output_tokens": 1000}
INFERENCEX = {"hw": "h200", "framework": "vllm", "tp": 8, "conc": 4}


def imported(folder, documents):
    (file := folder / "runs.json").write_text(json.dumps(documents))
    with importer_for(folder / "results", "imported", {}, None) as importer:
        return [outcome.record for outcome in importer.import_paths([file])]


def test_a_vllm_sweeps_overrides_are_settings(tmp_path):
    runs = [
        {**VLLM, "date": f"{seqs}-{run}", "max_output_tokens_per_s": 100 + seqs + run}
        | {
            "run_number": run,
            "max_num_seqs": seqs,
            "tensor_parallel_size": 2,
            "random_input_len": 9,
        }
        for seqs in (4, 8)
        for run in (0, 1)
    ]
    points = imported(tmp_path, runs)
    assert [(p.settings["server"]["args"], p.repeat) for p in points] == [
        ({"max-num-seqs": seqs}, repeat) for seqs in (4, 8) for repeat in (1, 2)
    ]
    assert points[0].provenance.gpu_count == 2
    assert points[0].settings["load"]["args"] == {"random-input-len": 9}


def test_a_key_that_the_reader_has_never_heard_of_is_a_setting(tmp_path):
    runs = [
        {
            **INFERENCEX,
            "offloading": way,
            "tput_per_gpu": rate,
            "server_gpu_cache_hit_rate": 1 / rate,
        }
        for way, rate in (("none", 100), ("cpu", 120), ("cpu", 121))
    ]
    assert [(p.settings["server"]["args"], p.repeat) for p in imported(tmp_path, runs)] == [
        ({"offloading": "none"}, 1),
        ({"offloading": "cpu"}, 1),
        ({"offloading": "cpu"}, 2),
    ]


def test_requests_that_overlap_guidellms_warm_up_count_in_part(tmp_path):
    means = {"request_latency": 1, "output_token_count": 100, "prompt_token_count": 100}
    means |= {"requests_per_second": 4.4, "output_tokens_per_second": 440, "tokens_per_second": 880}
    metrics = {name: {"successful": {"mean": mean}} for name, mean in means.items()}
    metrics["request_totals"] = {"successful": 46, "errored": 0}
    benchmark = {"duration": 10, "warmup_duration": 2, "metrics": metrics}
    [point] = imported(tmp_path, {"benchmarks": [benchmark]})
    assert point.metrics.output_tokens_per_s == pytest.approx(440)
    assert point.metrics.requests_per_s == pytest.approx(4.4)
