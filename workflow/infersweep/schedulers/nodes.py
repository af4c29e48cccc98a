"""What the schedulers share for finding a block's nodes, from inside the block."""

import subprocess
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network

from infersweep.errors import MeasurementError
from infersweep.launch.process import Node
from infersweep.schedulers.slurm_commands import without_users_defaults
from infersweep.schedulers.srun import srun_environment

LOOPBACK = "127.0.0.1"
_TIMEOUT_S = 180

Interfaces = Sequence[Sequence[str]]  # pairs of a name and an IPv4 address


def on_subnet(name: str, interfaces: Interfaces, subnet: IPv4Network, usual: str) -> Node:
    matching = [pair for pair in interfaces if IPv4Address(pair[1]) in subnet]
    if not matching:
        has = ", ".join(f"{interface} ({address})" for interface, address in interfaces)
        raise MeasurementError(
            "no_interface",
            f"Node {name} ({usual}) has no interface on {subnet}; it has {has}."
            " Correct `cluster.subnet`, or bring the interface up.",
        )
    interface, address = min(matching, key=lambda pair: pair[1] != usual)
    return Node(name, address, interface.partition(":")[0])


# This is sent as source to other processes, and uses nothing of this module.
def own_interfaces() -> list[tuple[str, str]]:
    import socket

    import psutil

    return [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]


def ask_nodes(*argv: str, about: str = "Slurm") -> str:
    try:
        done = subprocess.run(
            argv,
            env=without_users_defaults(srun_environment()),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise no_allocation(f"Can't run `{argv[0]}`: {error.strerror}.") from error
    except subprocess.TimeoutExpired:
        raise no_allocation(f"{about} did not describe its nodes within {_TIMEOUT_S} s.") from None
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise no_allocation(f"{about} did not describe its nodes: {why}")
    return done.stdout


def no_allocation(message: str) -> MeasurementError:
    return MeasurementError("allocation", message)
