"""A block as a scheduler knows it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClusterJob:
    scheduler: str
    id: str
    block: str
    queued: bool
    address: str | None = None  # Ray's
