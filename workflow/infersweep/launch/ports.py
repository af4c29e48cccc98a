"""Free ports for servers."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LOWEST = 20_000


def is_free(port: int) -> bool:
    """Whether a server could bind the port on any of this machine's addresses. Sends nothing."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # TIME_WAIT is no occupant
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


@contextmanager
def claimed(port: int) -> Iterator[bool]:
    """Whether the port is free, and no other launch means to use it once its model has loaded."""
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0infersweep-port-{port}")  # a name that goes with its holder
        except OSError:
            yield False
        else:
            yield is_free(port)


def free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, which no outgoing connection takes while a model loads."""
    candidates = range(_LOWEST, max(_first_ephemeral(), _LOWEST + 10_000))
    ports: list[int] = []
    for port in random.SystemRandom().sample(candidates, min(len(candidates), 4 * count + 64)):
        if len(ports) < count and is_free(port):
            ports.append(port)
    if len(ports) < count:
        raise OSError(f"found only {len(ports)} of {count} free ports from {_LOWEST} upwards")
    return ports


def _first_ephemeral() -> int:
    try:
        return int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    except OSError:
        return 32_768
