"""All that a client learns about what it measures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from infersweep.launch.process import Slot


@dataclass(frozen=True)
class Dialect:
    """How a server departs from the OpenAI API."""

    takes_token_ids: bool = False  # as a completion's prompt
    # The request fields that make a reply run to its full length.
    full_length_fields: Mapping[str, Any] = field(default_factory=lambda: {"ignore_eos": True})
    takes_min_tokens: bool = False
    reset_cache_path: str | None = None  # a POST here empties the prefix cache


@dataclass(frozen=True)
class Endpoint:
    url: str  # without /v1 or a closing slash
    model: str  # the name to put in requests, unless `load.model` picks another
    dialect: Dialect = Dialect()
    api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OfflineEngine:
    """An engine that an offline benchmark loads into its own process."""

    flags: tuple[str, ...]  # model, parallel sizes and `server.args`
    env: Mapping[str, str | None]
    slots: tuple[Slot, ...] = (Slot(),)
    cpus: str | None = None
