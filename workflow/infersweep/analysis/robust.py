"""Estimates that one bad night doesn't move, for tables of runs by scenarios with gaps (NaN)."""

from typing import Any

import numpy as np

from infersweep.model.arrays import Floats

LEAST_NOISE = 0.001
_MAD_TO_SIGMA = 1.4826
_FEW_VALUES = 12
_DEGREES_OF_FREEDOM = 3


def median(values: Floats) -> Any:
    """Of each column, without its NaN. numpy's own is many times slower, and warns."""
    ordered, count = np.sort(values, 0), (~np.isnan(values)).sum(0)
    columns = () if values.ndim == 1 else (np.arange(values.shape[1]),)
    return (
        ordered[(np.maximum(count - 1, 0) // 2, *columns)] + ordered[(count // 2, *columns)]
    ) / 2


def weighted_median(values: Floats, weights: Floats) -> Floats:
    """Of each row, without its NaN."""
    rows, order = np.arange(len(values))[:, None], np.argsort(values, 1)
    ordered = values[rows, order]
    reached = np.cumsum(np.where(np.isnan(ordered), 0, weights[order]), 1)
    return np.asarray(ordered[rows[:, 0], (reached >= reached[:, -1:] / 2).argmax(1)])


def robust_mean(shifts: Floats, noise: Floats) -> Floats:
    """Of each row, which lies around 0. A value counts for less the farther out it is."""
    weights = np.nan_to_num(1 / (_DEGREES_OF_FREEDOM * noise**2 + shifts**2))
    return np.asarray(np.nansum(weights * shifts, 1) / np.maximum(weights.sum(1), 1e-12))


def noise_of(shifts: Floats) -> Any:
    """Of each column. The median of few values is often tiny by chance, so there the widest count.

    One bad night among five or more still doesn't.
    """
    sizes, count = np.abs(shifts), (~np.isnan(shifts)).sum(0)
    noise = np.maximum(_MAD_TO_SIGMA * median(sizes), LEAST_NOISE)
    if (is_short := (count > 0) & (count < _FEW_VALUES)).any():
        widest = -np.sort(-sizes, 0)
        noise = np.fmax(noise, is_short * np.where(count < 5, widest[0], widest[1]) / 1.5)
    return noise


def log_odds(shifts: Any, size: Any, noise: Any) -> Any:
    """How much likelier each shift is after a step of `size` than after none.

    The noise follows Student's t, so a shift that is far from both says little about either.
    """
    spread = _DEGREES_OF_FREEDOM * noise**2
    ratio = (spread + shifts**2) / (spread + (shifts - size) ** 2)
    return (_DEGREES_OF_FREEDOM + 1) / 2 * np.log(ratio)
