"""Deals out a mix: each class gets its share of the requests, in an order that has no rhythm."""

import heapq
from collections.abc import Iterator, Mapping

from infersweep.load.conversation import Conversation
from infersweep.load.workloads.draws import Draws


def quotas(weights: Mapping[str, float], requests: int) -> dict[str, int]:
    """Whole numbers that add up to `requests`, each within one of its exact share."""
    exact = {name: requests * weight / sum(weights.values()) for name, weight in weights.items()}
    counts = {name: int(share) for name, share in exact.items()}
    by_remainder = sorted(exact, key=lambda name: counts[name] - exact[name])
    for name in by_remainder[: requests - sum(counts.values())]:
        counts[name] += 1
    return counts


def interleaved(
    classes: Mapping[str, Iterator[Conversation]], weights: Mapping[str, float], draws: Draws
) -> Iterator[Conversation]:
    """The shares hold in every stretch of it, to within one conversation of each class."""

    def placed(name: str) -> Iterator[tuple[float, Conversation]]:
        taken = 0
        for conversation in classes[name]:
            conversation.class_name, requests = name, len(conversation.turns)
            yield (taken + draws.share() * requests) / weights[name], conversation
            taken += requests

    return (each for _, each in heapq.merge(*map(placed, classes), key=lambda pair: pair[0]))
