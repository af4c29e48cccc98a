import asyncio
import re
import subprocess
import sys

import pandas as pd
import pytest

import infersweep
from support.experiments import experiment
from support.needs import ROOT
from support.nights import store_night
from support.project import QUICK


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_the_package_loads_nothing_heavy():
    code = "import infersweep, sys; print({'pandas', 'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_the_example_of_the_docs_runs_inside_an_event_loop(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    names = {}

    async def cell():
        exec(code, names)

    asyncio.run(cell())
    assert (tmp_path / "streams.png").read_bytes().startswith(b"\x89PNG")
    assert (list(names["curve"].index), len(names["requests"])) == ([1, 2, 4], 16)
    reported = pd.read_csv(tmp_path / "results/streams/results.csv", dtype={"id": str})
    columns = ["output_tokens_per_s", "ttft_ms.p50", "steady.output_tokens_per_s"]
    ours, theirs = (each.set_index("id").sort_index() for each in (names["points"], reported))
    pd.testing.assert_frame_equal(ours[columns], theirs[columns])


@pytest.mark.slow
def test_a_failed_point_raises_and_hands_over_the_others():
    server = {"engine": "sim", "args": {"ttft-ms": 5, "max-model-len": 50}}
    with pytest.raises(infersweep.PointFailedError) as raised:
        infersweep.run(QUICK, set={"server": server}, sweep={"load.input_tokens": [8, 100]})
    assert list(raised.value.points["load.input_tokens"]) == [8]


def test_every_stored_point_is_read_as_it_is_judged(tmp_path):
    for night, findings in enumerate([[], ["busy_gpu"], []]):
        server = {"engine": "sim", "build": f"n{9 - night}"}
        planned = experiment(QUICK | {"server": server}, name="nightly")
        made = {"findings": findings, "provenance": {"git_commit": f"c{night}"}}
        store_night(tmp_path / "results", planned, night, lambda _: 100, **made)
    points = infersweep.read_points("results")
    assert list(points["server.build"]) == ["n9", "n8", "n7"]
    assert list(points["output_tokens_per_s"].fillna(0)) == [100, 0, 100]
    assert list(points["status"]) == ["done", "invalid", "done"]
    assert (list(points["started_at"].dt.day), points["git_commit"][2]) == ([1, 2, 3], "c2")
    with pytest.raises(infersweep.UsageError, match="did you mean nightly"):
        infersweep.read_points("results", "nighty")
    with pytest.raises(infersweep.UsageError, match="has no samples"):
        infersweep.read_samples("results", points["id"][0])
    with pytest.raises(infersweep.UsageError, match="no point with the id"):
        infersweep.read_samples("results", "0123456789")


def test_mistakes_raise_and_a_dry_run_changes_nothing(tmp_path, capsys):
    with pytest.raises(infersweep.UsageError, match=r"load.concurency"):
        infersweep.run(QUICK, set={"load.concurency": 2})
    with pytest.raises(infersweep.UsageError, match="no such folder"):
        infersweep.read_points("nowhere")
    assert infersweep.run(QUICK, dry_run=True).empty
    assert "1 of 1 point to measure" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
