"""Seeded draws that stay the same from one Python or numpy release to the next."""

import hashlib
import json
import random
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.config.base import Affects, keys_affecting
from infersweep.config.load import Length, Load, Pause
from infersweep.load.workloads.checks import planned_requests


class Draws:
    """A stream of random numbers that depends on `key` alone."""

    def __init__(self, *key: object) -> None:
        seed = int.from_bytes(hashlib.sha256(json.dumps(key, sort_keys=True).encode()).digest())
        self._bits = np.random.PCG64(seed)
        self._random = random.Random(seed)

    def below(self, limit: int, count: int) -> NDArray[np.uint64]:
        return self._bits.random_raw(count) % np.uint64(limit)

    def order(self, count: int) -> NDArray[np.intp]:
        return np.argsort(self._bits.random_raw(count), kind="stable")

    def length(self, length: Length) -> int:
        return length.min + int(self._random.random() * (length.max - length.min + 1))

    def share(self) -> float:
        return self._random.random()

    def pause(self, pause: Pause) -> float:
        return pause.min + self.share() * (pause.max - pause.min)

    def octets(self, count: int) -> NDArray[np.uint8]:
        return self._bits.random_raw(-(-count // 8)).view(np.uint8)[:count]

    def gamma(self, shape: float) -> float:
        return self._random.gammavariate(shape, 1)


def scrambled(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """Random-looking bits that depend on each number alone (SplitMix64's mixing step)."""
    bits = numbers * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.asarray(bits, np.uint64)


def point_key(load: Load, repeat: int) -> str:
    """Differs between the points of a launch, and is the same on every server."""
    shaping = keys_affecting(Load, Affects.PROMPTS)
    settings = {key: part for key, part in load.identity().items() if key in shaping}
    if load.mix:
        settings["mix"] = {
            name: {key: part for key, part in own.items() if key in (*shaping, "weight")}
            for name, own in settings["mix"].items()
        }
    return json.dumps([settings, repeat], sort_keys=True)


def arrivals(load: Load, repeat: int) -> list[float]:
    """When each request is due under `load.rate`, in seconds from the first.

    The gaps are scaled so that the whole run has exactly that rate. Otherwise chance would give
    100 Poisson arrivals a rate that is 10% off.
    """
    count = planned_requests(load)
    assert load.rate and count
    if load.arrival == "constant":
        return [index / load.rate for index in range(count)]
    draws = Draws("arrivals", load.seed, repeat)
    times = [0.0, *accumulate(draws.gamma(load.burstiness) for _ in range(count))]
    span_s = count / load.rate if load.duration_s is None else load.duration_s
    scale = span_s / (times.pop() or 1)
    return [time * scale for time in times]
