import csv
import json

import pytest

from support.project import new_project

pytestmark = pytest.mark.slow

# A step takes 40 ms, and 20 ms more for each stream. Steps are long, so that a busy machine
# decides nothing. With 3 streams a token takes 100 ms, and with 4 it takes 120 ms.
EXPERIMENT = """
server:
  engine: sim
  args: {ttft-ms: 0, prefill-ms-per-token: 0, tpot-ms: 40, tpot-ms-per-seq: 20, adapters: [sql]}
load:
  requests: 12
  warmup: 0
  mix:
    chat: {weight: 3, endpoint: chat, output_tokens: 4, slo: {tpot_ms: {p50: 110}}}
    agent: {weight: 2, dataset: logged.jsonl, whole_requests: true, slo: {tpot_ms: {p50: 500}}}
    sql: {weight: 1, model: sql, input_tokens: 300, output_tokens: 8}
search: {over: load.concurrency, min: 2, max: 5}
compare: {metric: mix.chat.tpot_ms.p50}
"""


def test_a_search_ends_where_the_strictest_class_first_misses(tmp_path):
    project, results = new_project(tmp_path), tmp_path / "results/exp"
    rows = [{"messages": [{"role": "user", "content": f"q{n}"}], "max_tokens": 6} for n in range(4)]
    project.write(EXPERIMENT).with_name("logged.jsonl").write_text(json.dumps(rows))
    project.run("infersweep", "run")

    (search,) = results.glob("searches/*.json")
    assert json.loads(search.read_text())["best"] == 3
    points = {
        row["load.concurrency"]: row
        for row in csv.DictReader((results / "results.csv").read_text().splitlines())
    }
    best, above = points["3"], points["4"]
    for name, requests, tokens in ("chat", 6, 4), ("agent", 4, 6), ("sql", 2, 8):
        assert int(best[f"mix.{name}.succeeded"]) == requests
        made = float(best[f"mix.{name}.output_tokens_per_s"]) * float(best["duration_s"])
        assert made == pytest.approx(requests * tokens)
    assert float(best["mix.chat.tpot_ms.p50"]) == pytest.approx(100, rel=0.08)
    outcomes = [above[f"{part}meets_slo"] for part in ("", "mix.chat.", "mix.agent.", "mix.sql.")]
    assert outcomes == ["False", "False", "True", ""]
    assert "Classes of the mix" in (results / "summary.md").read_text()


def test_embeddings_in_a_mix_inherit_no_limit_on_tokens(project):
    mix = {"chat": {"endpoint": "chat", "output_tokens": 4}, "search": {"endpoint": "embeddings"}}
    server = {"engine": "sim", "args": {"tpot-ms": 40}}
    load = {"input_tokens": 8, "requests": 6, "warmup": 0, "mix": mix}
    project.write({"server": server, "load": load, "slo": {"ttft_ms": {"p50": 5000}}})
    project.run("infersweep", "run")
    [row] = csv.DictReader((project.root / "results/exp/results.csv").read_text().splitlines())
    assert row["meets_slo"] == "True"
    assert row["goodput_tokens_per_s"] == row["output_tokens_per_s"]
