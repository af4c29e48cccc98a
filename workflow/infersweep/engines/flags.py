"""Reads what the user passes through to an engine, where it bears on the deployment."""

import math
import os
from collections.abc import Callable, Mapping
from io import StringIO
from typing import Any

from ruamel.yaml import YAML

from infersweep.config.load import Load
from infersweep.config.passthrough import as_plain, as_text, plain_name
from infersweep.config.server import SIZES, Program, Server, Workers


def abbreviations(flag: str, shortest: str) -> tuple[str, ...]:
    """argparse takes any unambiguous start of a flag for the flag."""
    return tuple(flag[:length] for length in range(len(shortest), len(flag) + 1))


def flag_value(workers: Workers, *names: str) -> Any:
    """The value of a flag under any of its names, or None. `args` outranks `config`."""
    for given in (workers.args, workers.config):
        for name, value in given.items():
            if plain_name(name) in names:
                return value
    return None


def flag_texts(workers: Workers, *names: str) -> list[str]:
    value = flag_value(workers, *names)
    if value is None or isinstance(value, bool):
        return []
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]


def flag_count(workers: Workers, *names: str) -> int:
    """A flag's whole number; 1 if it is absent or isn't one, which the engine will refuse."""
    texts = flag_texts(workers, *names)
    return max(1, int(texts[0])) if texts and texts[0].isdecimal() else 1


def unless_given(program: Program, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of our default flags on which the user has said nothing."""
    written = (*program.args, *getattr(program, "config", ()))
    given = {plain_name(name).removeprefix("no-") for name in written}
    return {
        name: value for name, value in defaults.items() if name.removeprefix("no-") not in given
    }


def without_false(args: Mapping[str, Any], is_one_sided: Callable[[str], bool]) -> dict[str, Any]:
    """A switch that has no `--no-NAME` is turned off by leaving it out."""
    return {
        name: value
        for name, value in args.items()
        if value is not False or not is_one_sided(plain_name(name))
    }


def start_up_limit(server: Server, name: str) -> dict[str, str]:
    """Makes an engine's own limit on its start-up follow ours, unless the user has exported it."""
    return {} if name in os.environ else {name: str(math.ceil(server.ready_timeout_s))}


def variable(workers: Workers, name: str) -> str | None:
    """An environment variable, as the worker will see it."""
    return workers.env[name] if name in workers.env else os.environ.get(name)


def api_key(load: Load, *servers_own: str | None) -> str | None:
    """The key that `load.api_key_env` names, else the first that the server was given."""
    named = os.environ.get(load.api_key_env) if load.api_key_env else None
    return next(filter(None, (named, *servers_own)), None)


def hides_gpus(server: Server, workers: Workers) -> bool:
    """Whether the settings keep every GPU from these workers, whatever their engine."""
    in_bare_container = getattr(server.runtime, "gpus", None) == "none"
    return in_bare_container or workers.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def states_its_size(server: Server) -> bool:
    """Whether a size was written. A default that reaches no flag says nothing of the real GPUs."""
    return not server.model_fields_set.isdisjoint(SIZES)


def as_yaml(config: Mapping[str, Any]) -> str:
    """The text is YAML 1.1, since engines read it with PyYAML, to which a bare `off` is false."""
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.version, writer.default_flow_style = (1, 1), False
    writer.dump(as_plain(dict(config)), text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")
