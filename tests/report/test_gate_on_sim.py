import json

import pytest

from support.project import new_project

pytestmark = pytest.mark.slow

# A request lasts seconds and the threshold is wide, so that a busy machine decides nothing.
EXPERIMENT = {
    "server": {"engine": "sim", "args": {"ttft-ms": 1500, "tpot-ms": 500}},
    "load": {"input_tokens": 8, "output_tokens": 2, "requests": 1, "warmup": 0},
    "repeats": 3,
    "compare": {"threshold": 0.25},
    "gate": {"fail_on": ["worse"]},
}
SLOWER = {"server.args": {"ttft-ms": 5500, "tpot-ms": 500}}


@pytest.mark.overnight
def test_a_planted_slowdown_trips_the_gate_and_an_a_a_does_not(tmp_path):
    project = new_project(tmp_path)
    comparison = tmp_path / "results/exp/comparison.json"

    project.write(EXPERIMENT, variants={"base": {}, "twin": {}, "slow": SLOWER})
    assert "slow is worse against base" in project.run("infersweep", "run", code=3)
    judged = json.loads(comparison.read_text())
    assert judged["verdicts"]["slow"] == "worse"
    assert judged["comparisons"]["slow"]["unpaired"] == 0

    project.write(EXPERIMENT, variants={"base": {}, "twin": {}})
    project.run("infersweep", "run", code=0)
    assert json.loads(comparison.read_text())["verdicts"]["twin"] in ("same", "inconclusive")
