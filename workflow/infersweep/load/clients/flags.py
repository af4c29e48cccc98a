"""Builds another program's flags from a load, and refuses what it has no flag for."""

import hashlib
from typing import Any

from infersweep.config.load import Load
from infersweep.config.passthrough import as_flags
from infersweep.errors import SettingError


def option(flag: str, value: Any) -> list[str]:
    """Nothing for None or False, and the bare flag for True."""
    return [] if value is None or value is False else as_flags({flag: value})


def managed(flags: str, instead: str) -> dict[str, str]:
    """For `refuse_managed`: the same advice for each of the flags, given with spaces between."""
    return dict.fromkeys(flags.split(), instead)


def refuse_keys(load: Load, keys: str, reason: str) -> None:
    for key in keys.split():
        if getattr(load, key) != Load.model_fields[key].default:
            raise SettingError(f"load.{key}", f"{reason}; remove this key")


def seed_of(load: Load, repeat: int) -> int:
    """For what the program draws itself. It differs by point and repeat, and not by server."""
    shape = (load.input_tokens, load.output_tokens, load.request_count, load.concurrency, load.rate)
    words = " ".join(map(str, (load.seed, repeat, *shape)))
    return int.from_bytes(hashlib.sha256(words.encode()).digest()[:3])
