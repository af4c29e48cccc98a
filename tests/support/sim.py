import subprocess
import sys
from contextlib import contextmanager

from infersweep.config.passthrough import as_flags


@contextmanager
def running_sim(**flags):
    """Yields the URL of a simulated server: `running_sim(tpot_ms=1)`."""
    named = {name.replace("_", "-"): value for name, value in flags.items()}
    argv = [sys.executable, "-m", "infersweep.launch.simulator", *as_flags(named)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://{server.stdout.readline().split()[-1]}"
        finally:
            server.kill()
