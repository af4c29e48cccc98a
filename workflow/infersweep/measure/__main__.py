"""`python -m infersweep.measure ORDER [STATUS LOG]`: the command of one block.

STATUS and LOG are those of a job's set-up that has failed.
"""

import sys
from pathlib import Path

from infersweep.errors import UsageError
from infersweep.startup import load_numpy_without_threads, spare_the_collector

if __name__ == "__main__":
    spare_the_collector()
    load_numpy_without_threads()
    from infersweep.measure.block_process import main

    try:
        main(Path(sys.argv[1]), *sys.argv[2:])
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
