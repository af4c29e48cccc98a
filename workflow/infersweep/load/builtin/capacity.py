"""How many workers a load gets, and whether this machine lets them open enough connections."""

import math
import os
import resource

from infersweep.config.load import Load
from infersweep.errors import SettingError

_STREAMS_PER_WORKER = 256
_CHUNKS_PER_S_PER_WORKER = 25_000
_ASSUMED_OUTPUT_TOKENS = 256
_MOST_WORKERS = 16
_OTHER_FILES = 32


def pinned_cpus(load: Load) -> set[int] | None:
    if load.cpus is None:
        return None
    spans = [[int(end) for end in span.split("-")] for span in load.cpus.split(",")]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def worker_count(load: Load) -> int:
    wanted = load.workers
    if wanted is None:
        if load.concurrency:
            needed = load.concurrency / _STREAMS_PER_WORKER
        else:
            output = load.output_tokens.max if load.output_tokens else _ASSUMED_OUTPUT_TOKENS
            needed = (load.rate or 1) * output / _CHUNKS_PER_S_PER_WORKER
        # Unless it has cores of its own, half of them are left to the server.
        cores = len(pinned_cpus(load) or ()) or len(os.sched_getaffinity(0)) // 2
        wanted = max(1, min(math.ceil(needed), cores, _MOST_WORKERS))
    return min(wanted, load.concurrency or wanted)


def check_open_files(load: Load) -> None:
    """A worker raises its soft limit to the hard one. Raises SettingError if that is too low."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = math.ceil((load.concurrency or 0) / worker_count(load)) + _OTHER_FILES
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise SettingError(
            "load.concurrency",
            f"{load.concurrency} streams need {needed} open files in each worker, and the hard "
            f"open-file limit is {hard}; raise it (`ulimit -Hn`), or raise load.workers",
        )
