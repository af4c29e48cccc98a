"""Finds a handle's live processes on this machine, parents before their children."""

from collections import defaultdict
from contextlib import suppress

import psutil

from infersweep.launch.runtimes.keeper import KEEPER


def under_guardian(guardian: int) -> list[int]:
    return _descendants({guardian})


def under_keepers(tag: str) -> list[int]:
    """Keepers are children of Slurm or Docker, and are known by the tag in their arguments."""
    keepers, marked = set(), set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[1:3] == [str(KEEPER), tag]:
                keepers.add(process.pid)
            elif process.environ().get("INFERSWEEP_KEEPER", "").endswith(tag):
                marked.add(process.pid)
    found = [*_descendants(keepers), *sorted(marked), *_descendants(marked)]
    return [pid for pid in dict.fromkeys(found) if pid not in keepers]


def _descendants(roots: set[int]) -> list[int]:
    children = defaultdict(list)
    for process in psutil.process_iter():
        with suppress(psutil.Error), process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE:
                children[process.ppid()].append(process.pid)
    found = [child for root in roots for child in children.pop(root, [])]
    for pid in found:
        found.extend(children.pop(pid, []))
    return found
