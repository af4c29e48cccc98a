"""Finds the live processes that we started on this machine, parents before their children."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import psutil

KEEPER_TAGS: set[str] = set()  # of each keeper.sh that this process has started


def own_pids() -> set[int]:
    """This process and all that it has started, in containers and Slurm steps too."""
    kept = under_keepers(KEEPER_TAGS) if KEEPER_TAGS else []
    return {os.getpid(), *_descendants({os.getpid()}), *kept}


def under_guardian(guardian: int) -> list[int]:
    return _descendants({guardian})


def under_keepers(tags: Collection[str]) -> list[int]:
    """Keepers are children of Slurm or Docker, and are known by the tag in their arguments."""
    keepers, marked = set(), set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            script, tag = [*process.cmdline()[1:3], "", ""][:2]
            if script.endswith("/keeper.sh") and tag in tags:
                keepers.add(process.pid)
            elif process.environ().get("INFERSWEEP_KEEPER", "").partition("-")[2] in tags:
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


def still_running(pid: int, started: float) -> psutil.Process | None:
    """The process that began at this time, unless it has ended or its number is another's now."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
