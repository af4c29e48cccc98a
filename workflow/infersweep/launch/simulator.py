"""`python -m infersweep.launch.simulator`: the name under which experiments start the simulator."""

import runpy

if __name__ == "__main__":
    runpy.run_module("infersweep.simulator", run_name="__main__")
