"""`bisect` and `history` as commands, on the simulator."""

import json

import pytest

from infersweep.errors import UsageError
from infersweep.pipeline.bisect_steps import split_over
from support.project import QUICK, eventually, new_project

# Long waits, which a busy machine changes little.
STEADY = {
    "server": {"engine": "sim", "args": {"ttft-ms": 60, "tpot-ms": 1}},
    "load": QUICK["load"] | {"requests": 3},
    "compare": {"metric": "ttft_ms.p50", "threshold": 0.3},
}


def test_values_reach_the_run_as_they_were_typed():
    values = ["1.10", "007", "repo/image:v2@sha256:ab", '"a,b"', "{file: x.whl}", "[a, b]"]
    assert split_over(f"server.args.x={','.join(values)}") == ("server.args.x", values)


@pytest.mark.parametrize(
    ("over", "why"),
    [
        ("server.build", "expected PATH=V,V"),
        ("server.build=a", "two values or more"),
        ("server.port=1,2", "no setting that counts"),
    ],
)
def test_values_that_cannot_be_bisected_are_refused(over, why):
    with pytest.raises(UsageError, match=why):
        split_over(over)


@pytest.mark.parametrize(
    "profile",
    [
        pytest.param("local", marks=pytest.mark.slow),
        pytest.param("slurm", marks=[pytest.mark.slurm, pytest.mark.overnight]),
        pytest.param("ray", marks=[pytest.mark.ray, pytest.mark.overnight]),
    ],
)
@pytest.mark.overnight
def test_bisect_resumes_and_passes_over_a_build_that_does_not_start(tmp_path, request, profile):
    inside = None if profile == "local" else request.getfixturevalue(f"{profile}_cluster")
    project = new_project(tmp_path / "project", inside, profile=profile)
    script = 'test $0 != broken && exec python -m infersweep.launch.simulator --ttft-ms $0 "$@"'
    commands = [["sh", "-c", script, wait, "--port", "{port}"] for wait in ("60", "broken", "200")]
    server = {"engine": "command", "model": "sim", "command": ["true"]}
    project.write(STEADY, server=server, load=STEADY["load"] | {"tokenizer": "words"})
    argv = ("infersweep", "bisect", "exp", "--json", "--over")
    argv += (f"server.command={json.dumps(commands)}",)
    with project.running(*argv):
        eventually(project.files)
    eventually(lambda: not project.processes("infersweep.pipeline.child"), 60)
    kept = project.files()

    found = json.loads(project.run(*argv, code=1, stderr=None))
    assert (found["outcome"], found["first_bad"]) == ("unclear", None)
    assert [json.loads(each)[3] for each in found["candidates"]] == ["broken", "200"]
    assert [bool(step["passed_over"]) for step in found["steps"]] == [False, True, False]
    assert found["ratio"] == pytest.approx(200 / 60, rel=0.3)
    assert kept.items() <= project.files().items()
    assert {record["provenance"]["scheduler"] for record in project.records()} == {profile}

    launches = project.launches()
    ends = f"server.command={json.dumps(commands[::2])}"
    found = json.loads(project.run(*argv[:-1], ends, stderr=None))
    assert (json.loads(found["first_bad"])[3], project.launches()) == ("200", launches)


@pytest.mark.overnight
def test_a_slowdown_at_one_night_of_fourteen_trips_the_gate_once_and_is_named(project):
    project.write(STEADY, gate={"history": True})
    for night in range(1, 15):
        sets = [f"server.build=n{night}", f"server.args.ttft-ms={60 if night < 9 else 120}"]
        argv = [word for each in sets for word in ("--set", each)]
        project.run("infersweep", "run", *argv, code=3 if night == 11 else 0)
    [change] = json.loads(project.run("infersweep", "history", "exp", "--json"))["changes"]
    assert (change["first"], change["ratio"]) == ("n9", pytest.approx(2, rel=0.1))
    assert "server.args.ttft-ms" in [each["key"] for each in change["differences"]]
