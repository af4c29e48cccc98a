"""The settings of an imported point: what its file says, and what `--set` adds."""

import math
from typing import Any

from pydantic import TypeAdapter, ValidationError

from infersweep.config.base import Count, Positive, Share, identity_of
from infersweep.config.document import UNSET, Decimal, YamlTable
from infersweep.config.load import Length, Load
from infersweep.config.mistakes import did_you_mean
from infersweep.config.overrides import leaves, nest
from infersweep.config.passthrough import as_text
from infersweep.config.server import SIZES, Server
from infersweep.errors import UsageError
from infersweep.secrecy import redact

_LENGTHS = ("load.input_tokens", "load.output_tokens")
_TEXTS = ("hardware", "server.build", "server.model", "load.model")
_LARGEST_WHOLE = 2**53
# Figures are worked out from these, or charts drawn along them; the others are labels.
_TYPES: dict[str, Any] = {
    **dict.fromkeys((*SIZES, "concurrency", "requests"), Count),
    **dict.fromkeys(("rate", "duration_s"), Positive),
    **dict.fromkeys(("input_tokens", "output_tokens"), Length),
    "max_error_rate": Share,
}


def given_settings(sets: YamlTable) -> dict[str, Any]:
    """`--set` as checked dotted paths, without secrets. None takes a setting away."""
    nested = nest(sets)
    given = {path: value for path, value, _ in leaves(nested) if not path.startswith(_LENGTHS)}
    for path in _LENGTHS:
        section, key = path.split(".")
        if isinstance(nested.get(section), YamlTable) and key in nested[section]:
            given[path] = nested[section][key]
    known = [f"server.{key}" for key in Server.model_fields]
    known += [f"load.{key}" for key in Load.model_fields]
    for path in given:
        if path != "hardware" and ".".join(path.split(".")[:2]) not in known:
            hint = did_you_mean(path, ["hardware", *known])
            advice = hint or "; expected hardware, or a key of server or load"
            raise UsageError(f"--set {path}: unknown key{advice}")
    return {path: _checked(path, value) for path, value in given.items()}


def _checked(path: str, value: Any) -> Any:
    if value is None or value is UNSET:
        return None
    key = path.rpartition(".")[2]
    if key in _TYPES and not {"args", "config", "env", "extra_body"} & set(path.split(".")):
        try:
            return identity_of(TypeAdapter(_TYPES[key]).validate_python(value))
        except ValidationError as error:
            raise UsageError(f"--set {path}: {error.errors()[0]['msg']}") from None
    if path in _TEXTS and isinstance(value, Decimal):
        value = value.written  # the build 1.10 is not 1.1
    is_text = path in _TEXTS or (isinstance(value, float) and not math.isfinite(value))
    return redact({key: as_text(value) if is_text else value})[key]


def nested_settings(flat: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"hardware": None, "server": {"model": None}, "load": {}}
    for path, value in sorted(flat.items()):
        if value is None:
            continue
        *parents, key = path.split(".")
        section = settings
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_WHOLE
        section[key] = int(value) if is_whole else value
    public: dict[str, Any] = redact(settings)
    return public


def gpu_count(server: dict[str, Any]) -> int | None:
    """None unless a size is known: one GPU is not assumed."""
    roles = server.get("roles")
    pools = list(roles.values()) if isinstance(roles, dict) else [server]
    if not all(isinstance(pool, dict) and pool.keys() & set(SIZES) for pool in pools):
        return None
    return sum(math.prod(pool.get(size, 1) for size in SIZES) for pool in pools) or None
