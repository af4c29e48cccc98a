"""The engines, by the name that `server.engine` gives them."""

from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import refuse_managed
from infersweep.config.server import SIZES, Server, Workers
from infersweep.errors import SettingError
from infersweep.launch.deployment import Engine
from infersweep.launch.engines.checks import refuse_gpus_by_role, written_workers
from infersweep.launch.engines.command import Command
from infersweep.launch.engines.dynamo import Dynamo
from infersweep.launch.engines.external import External
from infersweep.launch.engines.llamacpp import LlamaCpp
from infersweep.launch.engines.sglang import Sglang
from infersweep.launch.engines.sim import Sim
from infersweep.launch.engines.transformers import Transformers
from infersweep.launch.engines.trtllm import Trtllm
from infersweep.launch.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {
    "sim": Sim(),
    "vllm": Vllm(),
    "sglang": Sglang(),
    "trtllm": Trtllm(),
    "dynamo": Dynamo(),
    "llamacpp": LlamaCpp(),
    "transformers": Transformers(),
    "command": Command(),
    "external": External(),
}

# Every engine takes these; `Engine.keys` names the others that it does.
_SHARED_KEYS = frozenset(
    {"engine", "model", "runtime", "build", "port", "ready_timeout_s", "restart"}
    | {"args", "env", "cpus"}
)


def check_server(settings: PointSettings) -> None:
    """Raises SettingError for the first thing that this server's engine can't do."""
    server = settings.server
    engine = ENGINES[server.engine]
    for key, workers in written_workers(server):
        for name in _changed(workers):
            if name not in _SHARED_KEYS | engine.keys:
                takers = [other for other in ENGINES if name in ENGINES[other].keys]
                raise SettingError(
                    f"{key}.{name}",
                    f"{server.engine} doesn't take this key; it is for {', '.join(takers)}",
                )
        refuse_managed(workers.args, engine.managed_flags, f"{key}.args")
    if server.router.config and server.engine != "trtllm":
        raise SettingError(
            "server.router.config",
            f"only trtllm's router reads a file; give {server.engine}'s its flags in `router.args`",
        )
    _check_sizes(server)
    refuse_gpus_by_role(server)
    if settings.load.client == "offline" and server.engine != "vllm":
        raise SettingError("load.client", f"`offline` runs vllm only, not {server.engine}")
    engine.check(settings)


def _changed(workers: Workers) -> list[str]:
    """The keys that were given another value than their default."""
    fields = type(workers).model_fields
    given = sorted(workers.model_fields_set)
    return [name for name in given if getattr(workers, name) != fields[name].default]


def _check_sizes(server: Server) -> None:
    if server.roles and (ignored := [name for name in SIZES if name in _changed(server)]):
        raise SettingError(
            f"server.{ignored[0]}", "with `roles`, each role has its own; move this there"
        )
    key, workers = (
        ("server.roles.decode", server.roles.decode) if server.roles else ("server", server)
    )
    if not workers.replicas:
        raise SettingError(f"{key}.replicas", "at least one worker must generate")
