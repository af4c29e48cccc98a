"""A point that was suspended, or whose clock was set, is measured again."""

import signal
import time
from contextlib import nullcontext

import pytest

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.errors import MeasurementError
from infersweep.load import clocks
from infersweep.measure.tries import Tries
from infersweep.model.figures import withheld
from infersweep.model.records import Validity
from oracle.scenarios import Scenario
from support.mock_server import mock_server, well
from support.project import QUICK, eventually
from support.records import point_record


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to the time spent stopped, and to the wall clock."""
    added, idle_s, wall = {"stopped": 0, "wall": 0}, clocks._idle_s, time.time
    monkeypatch.setattr(clocks, "_idle_s", lambda: idle_s() + added["stopped"])
    monkeypatch.setattr(time, "time", lambda: wall() + added["wall"])
    return added


def measured(clock, which, jumps, error=None):
    """Each try takes the next of the jumps. Returns the point and what was said."""
    said, tries = [], None

    def measure():
        with tries.watching(nullcontext()):
            time.sleep(0.02)
            clock[which] += (jump := jumps.pop(0))
        if error and jump:
            raise error
        tries.add_facts(facts := {})
        record = point_record(workload=facts)
        record.validity = Validity.of(judge(record, None, Limits()).findings)
        return record

    tries = Tries(said.append)
    return tries.until_undisturbed(measure), said


@pytest.mark.parametrize(("which", "jump"), [("stopped", 30), ("wall", 2), ("wall", -0.05)])
def test_it_is_measured_again(clock, which, jump):
    record, said = measured(clock, which, [jump, 0, jump])
    assert (record.validity.valid, record.workload, len(said)) == (
        True,
        {"interrupted_tries": 1},
        1,
    )


def test_after_three_tries_the_point_is_invalid(clock):
    record, _ = measured(clock, "stopped", [30, 30, 30, 0])
    assert not record.validity.valid
    assert record.workload["suspended_s"] == pytest.approx(30, abs=1)
    assert [finding.code for finding in record.validity.findings] == ["interrupted"]


def test_a_time_limit_that_ran_out_in_a_suspension_is_no_failure(clock):
    error = MeasurementError("timeout", "too slow")
    assert measured(clock, "stopped", [30, 0], error)[0].validity.valid
    with pytest.raises(MeasurementError) as failure:
        measured(clock, "stopped", [30, 30, 30], error)
    assert failure.value.kind == "interrupted"  # a search takes a `timeout` for overload


def test_a_brief_pause_in_a_long_run_spoils_only_the_tails():
    outcome = Scenario(load={"concurrency": 1, "requests": 100}).run()
    outcome.record.workload["suspended_s"] = 0.3
    gone = withheld(judge(outcome.record, outcome.samples, Limits()).findings)
    assert "ttft_ms.p99" in gone
    assert not {"ttft_ms.p50", "output_tokens_per_s"} & gone.keys()


@pytest.mark.slow
def test_a_suspended_job_is_measured_again_on_a_cold_server(project):
    server = {"engine": "sim", "args": {"ttft-ms": 100, "tpot-ms": 10}}
    project.write(QUICK, server=server, load=QUICK["load"] | {"requests": 20, "input_tokens": 64})
    with project.running("infersweep", "run") as run:
        (worker,) = eventually(lambda: project.processes("builtin.worker"))
        eventually(lambda: worker.net_connections())
        time.sleep(0.5)
        job = [worker, worker.parent(), *project.processes("launch.simulator")]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for process in job:
                process.send_signal(number)
            time.sleep(3 * (number == signal.SIGSTOP))
        assert run.wait(240) == 0
    (point,) = project.records()
    assert point["validity"]["valid"]
    assert point["workload"]["interrupted_tries"] >= 1
    assert point["metrics"]["e2e_ms"]["max"] < 2000


@pytest.mark.slow
def test_a_step_of_the_workers_clock_is_noticed_on_an_external_server(project, tmp_path):
    flag = tmp_path / "step"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if sys.orig_argv[-1].endswith('builtin.worker'):\n"
        "    wall = time.time\n"
        f"    time.time = lambda: wall() + 2 * os.path.exists({str(flag)!r})\n"
    )
    project.variables["PYTHONPATH"] = str(tmp_path)

    def answer(call):
        if call.body.get("max_tokens") == 4:
            if len(measuring := [b for b in server.bodies if b.get("max_tokens") == 4]) == 2:
                flag.touch()
            if len(measuring) == 4:
                flag.unlink()
            time.sleep(0.15)
        call.body.setdefault("stream", False)
        well(call)

    with mock_server(answer) as server:
        project.write(QUICK, server={"engine": "external", "url": server.url, "model": "mock"})
        assert "measured again" in project.run("infersweep", "run")
    (point,) = project.records()
    assert point["validity"]["valid"]
    assert point["metrics"]["ttft_ms"]["max"] < 2000
    assert len(set(server.prompts[-8:])) == 8  # none was left in the server's cache
