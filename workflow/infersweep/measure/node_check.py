"""`python -m infersweep.measure.node_check QUESTION`: what one node of a job can see and reach.

It runs on all of the job's nodes at once, and prints one line of JSON for `checkup.py`.
"""

import fcntl
import json
import os
import socket
import sys
import time
from pathlib import Path

ANSWER = "node-check "
_PATIENCE_S = 75  # a network file system may take a minute to show a new file


def _writing_fails(folder: Path) -> str | None:
    probe = folder / f".node-check-{socket.gethostname()}-{os.getpid()}"
    try:
        probe.write_text("written")
        probe.unlink()
    except OSError as error:
        return error.strerror
    return None


def _locking_fails(held: Path) -> str | None:
    try:
        with held.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    except OSError as error:
        return f"it can't be locked there: {error.strerror}"
    return "the lock that this machine holds can be taken there too"


def _unreached(folder: Path, addresses: list[str]) -> dict[str, str]:
    """Each node listens at its address, and calls all the others. Ports are told through files."""
    listeners, failures = [], {}
    for address in addresses:
        try:
            listeners.append(socket.create_server((address, 0)))
        except OSError:  # it is another node's
            continue
        with (folder / f"{address}.port").open("a") as file:
            file.write(f"{listeners[-1].getsockname()[1]}\n")
    deadline = time.monotonic() + _PATIENCE_S
    for address in addresses:
        if not (port := _port_in(folder / f"{address}.port", deadline)):
            failures[address] = "no node could listen there"
            continue
        try:
            socket.create_connection((address, port), timeout=10).close()
        except OSError as error:
            failures[address] = error.strerror or "no answer"
    # The listeners must stay until every node has called.
    (folder / f"{socket.gethostname()}-{os.getpid()}.called").touch()
    while len(list(folder.glob("*.called"))) < len(addresses) and time.monotonic() < deadline:
        time.sleep(0.1)
    return failures


def _port_in(file: Path, deadline: float) -> int | None:
    while time.monotonic() < deadline:
        if file.exists() and (ports := file.read_text().split()):
            return int(ports[0])
        time.sleep(0.1)
    return None


def main(question: dict[str, str]) -> None:
    folder, addresses = Path(question["folder"]), question["addresses"].split()
    unwritable = _writing_fails(folder)
    answer = {
        "node": os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
        "unwritable": unwritable,
        "sees_cache": Path(question["cache"]).exists(),
        "unlocked": _locking_fails(Path(question["lock"])),
        "unreached": _unreached(folder, addresses) if addresses[1:] and not unwritable else {},
    }
    print(ANSWER + json.dumps(answer))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
