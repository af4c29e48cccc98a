import subprocess
import sys

from infersweep.startup import put_off


def test_a_module_that_is_put_off_loads_when_it_is_first_used(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text("open(__file__ + '.loaded', 'w').close()\nANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with put_off("heavy"):
        import heavy
    assert "heavy" not in sys.modules
    assert not (tmp_path / "heavy.py.loaded").exists()
    assert heavy.ANSWER == 42
    del sys.modules["heavy"]


def test_numpy_starts_no_threads_and_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    program = """
import os, sys
from infersweep.startup import load_numpy_without_threads
load_numpy_without_threads()
print("numpy" in sys.modules, len(os.listdir("/proc/self/task")), os.getenv("OPENBLAS_NUM_THREADS"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True 1 None\n"
