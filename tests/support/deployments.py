"""Asks an engine for its deployment, on made-up nodes and with ports that count from 9000."""

from pathlib import Path

import pytest

from infersweep.engines import ENGINES, check_server
from infersweep.errors import SettingError
from infersweep.launch.deployment import LaunchContext
from infersweep.launch.process import Allocation, Node
from support.experiments import settings


def where(nodes=1, scheduler="slurm", interfaces=None):
    """Node N is at 10.0.0.N+1, on the interface ibN unless `interfaces` says otherwise."""
    interfaces = interfaces or [f"ib{n}" for n in range(nodes)]
    held = tuple(Node(f"n{n}", f"10.0.0.{n + 1}", interfaces[n]) for n in range(nodes))
    allocation = Allocation(scheduler, held) if nodes > 1 else Allocation()
    return LaunchContext(
        allocation, Path("/launch"), Path("/scratch"), lambda n: range(9000, 9000 + n)
    )


def checked(server, gpus_per_node=None, **load):
    point = settings(server=server, cluster={"gpus_per_node": gpus_per_node}, load=load)
    check_server(point)
    return point


def described(server, gpus_per_node=None, at=None, **load):
    point = checked(server, gpus_per_node, **load)
    return ENGINES[point.server.engine].describe(point, at or where())


def needs(server, gpus_per_node=None, **load):
    point = checked(server, gpus_per_node, **load)
    return ENGINES[point.server.engine].needs(point.server, point.cluster)


def refusal(server, gpus_per_node=None, **load):
    with pytest.raises(SettingError) as caught:
        checked(server, gpus_per_node, **load)
    return caught.value


def by_name(deployment):
    return {process.name: process for process in deployment.processes}


def line(process):
    return " ".join(process.argv)
