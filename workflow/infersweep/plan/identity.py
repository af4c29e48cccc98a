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
    identity = {"hardware": settings.hardware, "server": settings.server.identity()}
    if settings.observe.profilers:
        identity["profilers"] = identity_of(settings.observe.profilers)
    return identity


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
