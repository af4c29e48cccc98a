"""Ids and names. Stored results depend on both, so neither may ever change."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from infersweep.config.base import identity_of
from infersweep.config.experiment import PointSettings

ID_LENGTH = 16
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(identity: Any) -> str:
    return hashlib.sha256(_encode(identity).encode()).hexdigest()[:ID_LENGTH]


def server_identity(settings: PointSettings) -> dict[str, Any]:
    identity: dict[str, Any] = {"hardware": settings.hardware, "server": settings.server.identity()}
    if settings.not_secret:  # what the rule for ids has left out is put back
        named = settings.public_values()
        if left_out := [[n, v] for n, v in named if n not in identity_of({n: v})]:
            identity["server"] = {**identity["server"], "not_secret": left_out}
    if settings.observe.profilers:
        identity["profilers"] = identity_of(settings.observe.profilers)
    return identity


def taken_for_secrets(settings: PointSettings) -> list[str]:
    """The settings whose whole value the id leaves out for looking like a secret."""
    written = settings.model_dump(mode="json", include={"server", "load"}, exclude_unset=True)
    named = ((path, path.rpartition(".")[2], value) for path, value in flatten(written))
    return [
        path
        for path, name, value in named
        if name not in settings.not_secret
        and isinstance(value, str)
        and not identity_of({name: value})
    ]


def point_stem(settings: PointSettings) -> str:
    """The readable start of a name, from settings that count in the id."""
    load = settings.load
    parts = (
        ("c", load.concurrency),
        ("q", load.rate and f"{load.rate:g}"),
        ("i", load.input_tokens),
        ("o", load.output_tokens),
    )
    return settings.server.engine + "".join(f"-{key}{value}" for key, value in parts if value)


def file_name(stem: str, repeat: int, target_id: str) -> str:
    return f"{stem.replace('+', '')}-r{repeat}-{target_id}"


def slug(text: str) -> str:
    """Text as a safe part of a file's name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:60] or "x"


def flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted paths. A file or a range of lengths stays whole."""
    for key, value in data.items():
        if isinstance(value, Mapping) and value and not {"sha256", "min"} & value.keys():
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
