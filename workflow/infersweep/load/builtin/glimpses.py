"""Shows a lookout the first requests of a load while the load goes on."""

from collections.abc import Callable

import pyarrow as pa

from infersweep.load.builtin.messages import SampleRow
from infersweep.load.client import Lookout


class Glimpses:
    def __init__(self, lookout: Lookout, as_table: Callable[[list[SampleRow]], pa.Table]) -> None:
        self._lookout, self._as_table = lookout, as_table
        self._due = sorted(lookout.counts)
        self._rows: dict[int, SampleRow] = {}
        self._unbroken = 0

    def say_stop(self, ended: list[SampleRow]) -> bool:
        """It waits for all of the first requests: those that end soonest are the quick ones."""
        self._rows |= {row.index: row for row in ended}
        while self._unbroken in self._rows:
            self._unbroken += 1
        if not (reached := [count for count in self._due if count <= self._unbroken]):
            return False
        samples = self._as_table([self._rows[index] for index in range(reached[-1])])
        stops = self._lookout.says_stop(samples)
        self._due = [] if stops else self._due[len(reached) :]
        return stops
