import subprocess
import sys

import pytest

from support.needs import ROOT


@pytest.mark.overnight
@pytest.mark.slurm
def test_a_short_chaos_run_loses_nothing():
    options = ["--faults", "8", "--repeats", "2", "--lanes", "local,slurm"]
    argv = [sys.executable, ROOT / "benchmarks/chaos.py", *options]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "faults. All checks held." in done.stdout
