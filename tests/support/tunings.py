"""Tunings of the simulator whose answers are known. Its times are long, to outweigh a busy CPU."""

import json

SMALL = {
    "server": {"engine": "sim", "args": {"ttft-ms": 5, "tpot-ms-per-seq": 5}},
    "load": {"input_tokens": 8, "output_tokens": 4, "rounds": 8, "warmup": 0, "stream": False},
    "sweep": {"server.args.tpot-ms": [40, 10], "load.concurrency": [2, 4, 24]},
    "slo": {"e2e_ms": {"p50": 350}},
    "tune": {"budget": {"launches": 6}},
    "cost": {"gpu_hour": 2},
    "demand": {"requests_per_s": 75},
}
# A reply takes four or five steps of tpot-ms + streams × tpot-ms-per-seq. Within 270 ms,
# 8 streams at 10 + 8 × 5 do most. Unstreamed replies can be timed on a busy machine too.
KNOWN_OPTIMUM = {
    "server": {"engine": "sim", "args": {"ttft-ms": 5}},
    "load": {"input_tokens": 8, "output_tokens": 4, "rounds": 6, "warmup": 0, "stream": False},
    "sweep": {
        "server.args.tpot-ms": [40, 10],
        "server.args.tpot-ms-per-seq": [12, 10, 9, 8, 7, 5],
        "server.env.PYTHONHASHSEED": ["1", "none"],  # Python refuses the second
        "load.concurrency": [2, 4, 8, 16],
    },
    "slo": {"e2e_ms": {"p50": 270}},
    "tune": {"budget": {"launches": 14}},
}


def answer(project):
    return json.loads((project.root / "results/exp/tuning.json").read_text())


def trials(project):
    files = sorted((project.root / "results/exp/tuning/trials").glob("*.json"))
    return [json.loads(file.read_text()) for file in files]


def assert_found_the_optimum(project):
    [winner] = answer(project)["winners"]
    assert list(winner["settings"].values()) == [10, 5, "1", 8]
    assert (winner["verdict"], winner["meets_slo"]) == ("better", True)
    assert len(project.launches()) <= answer(project)["spent"]["launches"] <= 14
    ended = [trial["point"] for trial in trials(project) if trial["state"] == "whole"]
    assert len(ended) == len(set(ended))
