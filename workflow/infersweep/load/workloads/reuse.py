"""Works out how much of a prompt a perfect prefix cache would already hold."""

from collections.abc import Sequence

import numpy as np

from infersweep.load.workloads.draws import scrambled

_MOST_BLOCKS = 1 << 20  # in each of two generations, which bounds the memory for a long trace


class SeenPrefixes:
    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def note(self, blocks: Sequence[int]) -> int:
        """How many of these blocks, from the start, an earlier prompt began with too."""
        places = np.arange(len(blocks), dtype=np.uint64)
        prefixes = np.cumsum(scrambled(scrambled(np.array(blocks, np.uint64)) + places)).tolist()
        newer, older = self._newer, self._older
        unseen = (n for n, each in enumerate(prefixes) if each not in newer and each not in older)
        seen = next(unseen, len(prefixes))
        newer.update(prefixes)
        if len(newer) > _MOST_BLOCKS:
            self._newer, self._older = set(), newer
        return seen
