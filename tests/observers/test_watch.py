import threading

import pytest

from infersweep.launch.process import Slot
from infersweep.observers.metrics import MetricsObserver
from support.watching import python_running, series, started, wait_for, watch

WORKER = """
import os, resource, sys, threading, time
def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until: pass
burn(0.4)
resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
files = [os.open(os.devnull, os.O_RDONLY) for _ in range(44)]
for _ in range(3): threading.Thread(target=threading.Event().wait, daemon=True).start()
ballast = b"x" * 50_000_000
print("ready")
sys.stdin.readline()
burn(0.2)
print("done")
sys.stdin.readline()
"""


def test_a_process_is_measured_over_the_window_only(tmp_path):
    with python_running(WORKER) as worker:
        watching = watch(tmp_path, {"processes": True}, handles=[started("w", [worker.pid])])
        with watching.window():
            worker.stdin.write(b"\n")
            worker.stdout.readline()
    seen, findings = watching.finish()
    figures = seen.details["processes"]["w"]
    assert 0.17 <= figures["cpu_s"] < 0.4
    assert (figures["threads_max"], figures["descriptors_max"]) == (4, 47)
    assert 50 < figures["memory_mb_max"] < 100
    assert findings[0].message.startswith("w: it had 47 of its 50 file descriptors")
    assert series(tmp_path)["memory", "w"]["unit"] == "MB"
    assert "client" in seen.details["processes"]


def test_processes_out_of_sight_are_named_not_shown_as_idle(tmp_path):
    handles = [started("far", slots=(Slot(node=1),)), started("hidden")]
    watching = watch(tmp_path, {"processes": True}, handles=handles)
    with watching.window():
        pass
    seen, _ = watching.finish()
    assert list(seen.details["processes"]) == ["client"]
    assert "far: " in seen.not_captured["processes"]
    assert "hidden: " in seen.not_captured["processes"]


def test_a_window_that_never_opened_captures_nothing(tmp_path):
    seen, _ = watch(tmp_path, {"processes": True, "gpu": True}, uses_gpus=False).finish()
    assert seen.not_captured == {"processes": "the measured requests never began"}
    assert series(tmp_path) == {}


@pytest.mark.parametrize("step", ["__init__", "wait_until_ready", "stop", "report"])
def test_an_observer_that_breaks_costs_only_its_own_figures(tmp_path, monkeypatch, step):
    def broken(*_):
        raise RuntimeError("no luck with sk-dummy-key")

    monkeypatch.setattr(MetricsObserver, step, broken)
    watching = watch(tmp_path, {"metrics": True, "processes": True}, api_key="sk-dummy-key")
    with watching.window():
        pass
    seen, _ = watching.finish()
    assert seen.not_captured["metrics"].startswith("RuntimeError: no luck with [redacted]")
    assert seen.details["processes"]["client"]["threads_max"] >= 1


def test_a_folder_that_can_not_be_written_loses_no_summary(tmp_path):
    (tmp_path / "file").touch()
    watching = watch(tmp_path / "file", {"processes": True})
    with watching.window():
        pass
    seen, _ = watching.finish()
    assert (list(seen.not_captured), list(seen.details)) == (["series"], ["processes"])


def test_a_load_that_breaks_off_raises_and_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), watch(tmp_path, {"processes": True}).window():
        raise KeyboardInterrupt
    wait_for(lambda: set(threading.enumerate()) <= before)
