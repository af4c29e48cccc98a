"""How likely a server is to start, going by those that did and didn't."""

from collections.abc import Collection, Iterator
from itertools import combinations

import numpy as np

from infersweep.model.arrays import Flags, Floats
from infersweep.tuning.regression import SpaceArrays

# The odds that a failure is due to one setting, to two together, or to that server alone.
_ONE, _TWO, _ALONE = 1.0, 0.6, 0.1
_EACH_FURTHER_FAILURE = 5.0  # a cause that explains more failures is this much more likely


def chance_to_start(
    layout: SpaceArrays, started: Collection[str], unfit: Collection[str]
) -> Floats:
    """By setup. Each failure has some cause that no started server shares."""
    good = np.array([server in started for server in layout.servers])
    bad = np.array([server in unfit for server in layout.servers])
    chance = np.ones(len(good))
    for failed in np.flatnonzero(bad):
        singles = list(_conditions(layout, int(failed)))
        pairs = [one & other for one, other in combinations(singles, 2)]
        causes = np.array([*singles, *pairs, np.arange(len(good)) == failed])
        odds = np.array(
            [_ONE / max(len(singles), 1)] * len(singles)
            + [_TWO / max(len(pairs), 1)] * len(pairs)
            + [_ALONE]
        )
        explained = (causes & bad).sum(axis=1)
        odds *= _EACH_FURTHER_FAILURE ** np.minimum(explained, 20)
        odds *= ~(causes & good & ~bad).any(axis=1)
        chance = np.minimum(chance, 1 - odds @ causes / odds.sum())
    return np.where(bad, 0, np.where(good, 1, np.maximum(chance, 0.01)))


def _conditions(layout: SpaceArrays, failed: int) -> Iterator[Flags]:
    """The setups that share a value with the failed one, or go further in one direction."""
    for column in layout.columns:
        rank = column.rank[failed]
        if rank >= column.ordered:
            yield column.rank == rank
            continue
        for side in (column.rank <= rank, (column.rank >= rank) & (column.rank < column.ordered)):
            if not side.all():
                yield side
