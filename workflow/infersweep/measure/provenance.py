"""Fills in what every stored record says about its settings and its origin."""

import os
from datetime import UTC, datetime
from typing import Any

from infersweep import __version__
from infersweep.config.experiment import PointSettings
from infersweep.config.headers import header_secrets
from infersweep.engines import ENGINES
from infersweep.launch.process import Allocation, Handle
from infersweep.measure.blocks import needs_of
from infersweep.measure.spec import BlockSpec
from infersweep.model.measurement import RanCommand
from infersweep.model.records import Provenance
from infersweep.observers.machine import describe_machine
from infersweep.plan.targets import Target
from infersweep.secrecy import known_secrets, redact, scrub
from infersweep.store.conditions import conditions_of


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def secrets_of(every: list[PointSettings]) -> frozenset[str]:
    keys = [os.environ.get(settings.load.api_key_env or "") for settings in every]
    written = [settings.model_dump(mode="json", exclude_unset=True) for settings in every]
    loads = [part for settings in every for part in settings.load.parts]
    keys += [secret for load in loads for secret in header_secrets(load.headers)]
    return known_secrets(written, {"api_key": keys})


class Recorder:
    def __init__(self, spec: BlockSpec) -> None:
        self.spec = spec
        self.allocation = Allocation(spec.scheduler.name)
        self.secrets = secrets_of([target.settings for target in spec.block.targets])

    def fields(self, target: Target, started_at: str, **of_launch: Any) -> dict[str, Any]:
        """The fields of `Record`; `of_launch` are more of `Provenance`."""
        settings, machine, spec = target.settings, describe_machine(), self.spec
        names = [node.name for node in self.allocation.nodes]
        kept = {"hardware", "server", "load"}
        kept |= {"accuracy"} if target.category == "accuracy" else set()
        return {
            "id": target.id,
            "experiment": spec.block.experiment,
            "variant": target.variant,
            "repeat": target.repeat,
            "simulated": ENGINES[settings.server.engine].is_simulated(settings.server),
            "settings": redact(settings.model_dump(mode="json", include=kept)),
            "identity": redact(target.identity),
            "provenance": Provenance(
                infersweep_version=__version__,
                gpu_driver=machine.gpu_driver,
                gpu_count=needs_of(settings).gpus or None,
                cpu=machine.cpu,
                hosts=[machine.hostname] if names == ["localhost"] else names,
                scheduler=spec.scheduler.name,
                job=self.allocation.job,
                conditions=conditions_of(settings, spec.scheduler, spec.inherited),
                git_commit=spec.git_commit,
                git_dirty=spec.git_dirty,
                block=spec.id,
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
