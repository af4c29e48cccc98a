"""llama.cpp on the CPU is tuned, and then its whole grid is measured."""

import csv
import json

import pytest

from support.needs import real_env
from support.real_sweeps import sweep, venv


@pytest.mark.timeout(1200)
@pytest.mark.real("llamacpp")
def test_the_whole_grid_agrees_with_the_tuning(tmp_path):
    model = real_env("llamacpp") / "smollm.gguf"
    experiment = {
        "server": {"engine": "llamacpp", "model": model, "runtime": venv("llamacpp")},
        "load": {"input_tokens": 8, "output_tokens": 4, "rounds": 5},
        "sweep": {
            "server.args.parallel": [1, 2],
            "server.args.threads": [1],
            "server.args.ubatch-size": [1, 64],
            "load.concurrency": [1, 2],
        },
    }
    results = sweep(experiment | {"tune": {"budget": {"launches": 8}}}, tmp_path)
    [winner] = json.loads((results / "tuning.json").read_text())["winners"]
    with (sweep(experiment, tmp_path) / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    speeds = {row["folder"]: float(row["steady.output_tokens_per_s"] or 0) for row in rows}
    named = speeds[f"runs/{winner['named']['point']}"]
    print(winner["settings"], winner["verdict"], winner["ratio"], named, sorted(speeds.values()))
    assert len(rows) == 8
    assert named >= 0.9 * max(speeds.values())
