"""A Gaussian process over servers and loads, which learns from the points which axes matter.

Its kernel is a weighted sum of parts: one for each axis, one for each axis's effect on the load's
curve, and some for what is particular to a server. The weights are the most probable ones.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.model.arrays import Flags, Floats
from infersweep.tuning.space import Candidate

Places = NDArray[np.intp]

# Standard deviations on a log scale, before any point is seen.
_AXIS, _AXIS_SLOPE, _SERVER, _SERVER_SLOPE = 0.25, 0.04, 0.2, 0.04
_SLOPE, _BEND, _GPU_SLOPE, _ROUGH = 0.2, 0.25, 0.2, 0.04
_LEVEL, _REGRESSOR, _SERVER_BEND = 3.0, 0.3, 0.08
# How far a bend carries: in the log of the load, and as a share of a numeric axis.
_LOAD_REACH, _AXIS_REACH = 2.5, 0.8
# How far the weights' logs may move from there: all together, and each by itself.
_TOGETHER, _APART = 1.5, 1.5
_STEPS = 4
_MOST_LEARNT_FROM = 120


class SpaceArrays:
    """A space as arrays. A setup is a candidate without its load's level."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.axes = list(dict.fromkeys(axis for each in candidates for axis in each.settings))
        keys = [(each.server, *map(each.settings.get, self.axes)) for each in candidates]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.setup: Places = np.array([numbers[key] for key in keys])
        self.servers = [str(key[0]) for key in numbers]  # by setup
        self.gpus = np.array([each.gpus for each in candidates], dtype=float)
        self.load = _centred(np.log([each.level for each in candidates]))
        self.scale = np.log([each.scale for each in candidates])
        self.size = _centred(np.log(self.gpus[np.unique(self.setup, return_index=True)[1]]))
        columns = [[key[at] for key in numbers] for at in range(1, len(self.axes) + 1)]
        self.columns = [AxisColumn(values) for values in columns if len(set(values)) > 1]

    def on(self, servers: Collection[str | None]) -> Flags:
        """Which candidates have one of these servers."""
        return np.array([server in servers for server in self.servers]).take(self.setup)

    def from_up(self, point: int) -> Flags:
        """A candidate, and the higher loads on its setup."""
        flags: Flags = (self.setup == self.setup[point]) & (self.load >= self.load[point])
        return flags

    def likeness(self, rows: Places, others: Places) -> Floats:
        """Between setups: everything, each axis, all axes at once, and each setup alone."""
        axes = [column.likeness(rows, others) for column in self.columns]
        every = np.ones((len(rows), len(others)))
        joint = np.prod([every, *((1 + axis) / 2 for axis in axes)], axis=0)
        return np.array([every, *axes, joint, rows[:, None] == others])


class AxisColumn:
    """One axis's values, by setup. Numbers count by their order; other values are just unlike."""

    def __init__(self, values: Sequence[Any]) -> None:
        distinct = list(dict.fromkeys(values))
        numbers = sorted(value for value in distinct if type(value) in (int, float))
        ranks = {value: rank for rank, value in enumerate(dict.fromkeys([*numbers, *distinct]))}
        self.rank = np.array([ranks[value] for value in values])
        self.ordered = len(numbers)  # the ranks below this are numbers
        apart = np.abs(np.subtract.outer(*[np.arange(len(distinct))] * 2))
        self._table = (apart == 0).astype(float)
        if self.ordered > 2:
            near = _matern(apart[: self.ordered, : self.ordered] / (self.ordered - 1) / _AXIS_REACH)
            self._table[: self.ordered, : self.ordered] = near

    def likeness(self, rows: Places, others: Places) -> Floats:
        return np.asarray(self._table[self.rank[rows][:, None], self.rank[others]])


@dataclass(frozen=True)
class Forecast:
    mean: Floats
    variance: Floats
    slope: float = 0  # on the regressor, if there was one


def forecast(
    layout: SpaceArrays,
    seen: Places,
    values: Floats,
    noise: Floats,
    *,
    size: float = 1,
    regressor: Floats | None = None,
) -> Forecast:
    """For every candidate. `size` scales the prior; `regressor` may explain the values too."""
    count = len(layout.columns)
    # The weights by kind of likeness, for what is the same at all loads, what grows with the
    # load, and what bends with it.
    prior = size * np.array(
        [
            [0, *[_AXIS] * count, _SERVER, _SERVER / 2],
            [_SLOPE, *[_AXIS_SLOPE] * count, _SERVER_SLOPE, 0],
            [_BEND, *[0] * count, _SERVER_BEND, 0],
        ]
    )
    linear = np.array(
        [np.full(len(layout.load), _LEVEL), size * _GPU_SLOPE * layout.size[layout.setup]]
        + ([] if regressor is None else [_REGRESSOR * (regressor - regressor[seen].mean())])
    )
    setups, at = np.unique(layout.setup[seen], return_inverse=True)
    alike = layout.likeness(np.arange(len(layout.servers)), setups)
    load = layout.load
    curves = np.array(
        [
            np.ones((len(load), len(seen))),
            np.outer(load, load[seen]),
            _matern(np.abs(load[:, None] - load[seen]) / _LOAD_REACH),
        ]
    )
    fixed = linear.T @ linear[:, seen]
    same = np.arange(len(load))[:, None] == seen
    centre = values.mean()

    kinds, likes = np.nonzero(prior)
    last = np.arange(len(seen))[-_MOST_LEARNT_FROM:]
    rows = seen[last]
    parts = curves[:, rows][:, :, last][kinds] * alike[:, layout.setup[rows]][:, :, at[last]][likes]
    weights = _most_probable(
        np.concatenate([parts, same[rows][None, :, last]]),
        np.append(prior[kinds, likes], size * _ROUGH) ** 2,
        fixed[rows][:, last] + np.diag(noise[last] ** 2),
        values[last] - centre,
    )
    table = np.zeros_like(prior)
    table[kinds, likes] = weights[:-1]
    between = np.tensordot(table, alike, 1)[:, layout.setup][:, :, at]
    cross = (between * curves).sum(axis=0) + fixed + weights[-1] * same
    inverse = np.linalg.inv(cross[seen] + np.diag(noise**2))
    pull = inverse @ (values - centre)
    flat, growing, bending = table.sum(axis=1)
    own = flat + growing * load**2 + bending + (linear**2).sum(axis=0) + weights[-1]
    variance = np.maximum(own - ((cross @ inverse) * cross).sum(axis=1), 1e-8)
    slope = 0.0 if regressor is None else _REGRESSOR * float(linear[-1, seen] @ pull)
    return Forecast(centre + cross @ pull, variance, slope)


def _most_probable(parts: Floats, prior: Floats, fixed: Floats, values: Floats) -> Floats:
    """The parts' weights, by Fisher scoring on their logs."""
    precision = np.linalg.inv(_TOGETHER**2 + _APART**2 * np.eye(len(prior)))
    moved = np.zeros(len(prior))
    for _ in range(_STEPS if len(values) > 2 else 0):
        weighted = parts * (prior * np.exp(moved))[:, None, None]
        inverse = np.linalg.inv(weighted.sum(axis=0) + fixed)
        pull, each = inverse @ values, inverse @ weighted
        gradient = (weighted @ pull @ pull - np.trace(each, axis1=1, axis2=2)) / 2
        flat = each.reshape(len(prior), -1)
        information = flat @ each.transpose(0, 2, 1).reshape(len(prior), -1).T / 2
        step = np.linalg.solve(information + precision, gradient - precision @ moved)
        moved += step / max(1, np.abs(step).max() / 1.5)
    weights: Floats = prior * np.exp(moved)
    return weights


def _matern(distance: Floats) -> Floats:
    root = np.sqrt(5) * distance
    likeness: Floats = (1 + root + root**2 / 3) * np.exp(-root)
    return likeness


def _centred(values: Floats) -> Floats:
    centred: Floats = values - values.mean()
    return centred
