"""Fills in what every stored record says about its settings and its origin."""

import os
from datetime import UTC, datetime
from typing import Any

from infersweep import __version__
from infersweep.config.experiment import PointSettings
from infersweep.launch.engines import ENGINES
from infersweep.launch.machine import describe_machine
from infersweep.launch.process import Allocation, Handle
from infersweep.load.measurement import RanCommand
from infersweep.measure.blocks import needs_of
from infersweep.measure.order import Order
from infersweep.plan.targets import Target
from infersweep.secrecy import known_secrets, redact, scrub
from infersweep.store.record import Provenance


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def secrets_of(every: list[PointSettings]) -> frozenset[str]:
    keys = [os.environ.get(settings.load.api_key_env or "") for settings in every]
    written = [settings.model_dump(mode="json", exclude_unset=True) for settings in every]
    return known_secrets(written, {"api_key": keys})


class Recorder:
    def __init__(self, order: Order) -> None:
        self.order = order
        self.allocation = Allocation(order.scheduler)
        self.secrets = secrets_of([target.settings for target in order.block.targets])

    def fields(self, target: Target, started_at: str, **of_launch: Any) -> dict[str, Any]:
        """The fields of `Record`; `of_launch` are more of `Provenance`."""
        settings, machine, order = target.settings, describe_machine(), self.order
        names = [node.name for node in self.allocation.nodes]
        kept = {"hardware", "server", "load"}
        kept |= {"accuracy"} if target.shelf == "accuracy" else set()
        return {
            "id": target.id,
            "experiment": order.block.experiment,
            "variant": target.variant,
            "repeat": target.repeat,
            "simulated": ENGINES[settings.server.engine].is_simulated(settings.server),
            "settings": redact(settings.model_dump(mode="json", include=kept)),
            "identity": target.identity,
            "provenance": Provenance(
                infersweep_version=__version__,
                gpu_driver=machine.gpu_driver,
                gpu_count=needs_of(settings).gpus or None,
                cpu=machine.cpu,
                hosts=[machine.hostname] if names == ["localhost"] else names,
                scheduler=order.scheduler,
                job=self.allocation.job,
                git_commit=order.git_commit,
                git_dirty=order.git_dirty,
                block=order.id,
                started_at=started_at,
                ended_at=now(),
                **of_launch,
            ),
        }

    def command_of(self, handle: Handle) -> RanCommand:
        nodes = [self.allocation.nodes[slot.node].name for slot in handle.process.slots]
        argv, env = list(handle.argv), dict(handle.env)
        return RanCommand(name=handle.process.name, argv=argv, env=env, nodes=nodes)

    def cleaned(self, command: RanCommand) -> RanCommand:
        argv = [scrub(argument, self.secrets) for argument in redact(command.argv)]
        env = {key: text and scrub(text, self.secrets) for key, text in redact(command.env).items()}
        return command.model_copy(update={"argv": argv, "env": env})
