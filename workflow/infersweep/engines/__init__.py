"""The engines, by the name that `server.engine` gives them."""

from collections.abc import Callable
from importlib import import_module
from typing import get_args

from infersweep.config.experiment import PointSettings
from infersweep.config.load import Load
from infersweep.config.passthrough import refuse_managed
from infersweep.config.server import SIZES, EngineName, Server, Workers
from infersweep.engines.checks import refuse_gpus_by_role, written_workers
from infersweep.errors import SettingError
from infersweep.launch.causes import SHARED_ERRORS, KnownError
from infersweep.launch.deployment import Engine

ENGINES: dict[str, Engine] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.capitalize())()
    for name in get_args(EngineName)
}
# Every scrape is tried against all of them, since `external` and `command` may be any engine.
METRIC_NAMES = tuple(engine.metric_names for engine in ENGINES.values() if engine.metric_names)

# Every engine takes these; `Engine.keys` names the others that it does.
_SHARED_KEYS = frozenset(
    {"engine", "model", "runtime", "build", "port", "ready_timeout_s", "restart"}
    | {"args", "env", "cpus"}
)


def known_errors(server: Server) -> tuple[KnownError, ...]:
    """An engine that has none of its own, such as `command`, may be any of the others."""
    if own := ENGINES[server.engine].known_errors:
        return (*own, *SHARED_ERRORS)
    return (*SHARED_ERRORS, *(error for each in ENGINES.values() for error in each.known_errors))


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
    if server.router.config and not engine.router_reads_config:
        able = _engines_that(lambda other: other.router_reads_config)
        raise SettingError(
            "server.router.config",
            f"only {able}'s router reads a file; give {server.engine}'s its flags in `router.args`",
        )
    _check_sizes(server)
    refuse_gpus_by_role(server)
    if settings.load.is_offline and not engine.runs_offline:
        able = _engines_that(lambda other: other.runs_offline)
        raise SettingError("load.client", f"`offline` runs {able} only, not {server.engine}")
    for load in settings.load.parts:
        _check_api(server, load, engine)
    engine.check(settings)


def _check_api(server: Server, load: Load, engine: Engine) -> None:
    if server.api_path != Server.model_fields["api_path"].default and load.client != "builtin":
        raise SettingError("server.api_path", "only the built-in client can use another path")
    if load.endpoint in engine.lacks_apis:
        raise SettingError("load.endpoint", f"{server.engine} has no `{load.endpoint}` API")
    if load.ignore_eos and load.endpoint in engine.stops_early_on:
        raise SettingError(
            "load.ignore_eos",
            f"{server.engine} can't make a reply on `{load.endpoint}` run to its full length; "
            "set this to false",
        )


def _engines_that(can: Callable[[Engine], bool]) -> str:
    return " or ".join(name for name, engine in ENGINES.items() if can(engine))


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
