"""Which axes mattered: what the model expects if one of the winner's settings were changed."""

from collections.abc import Iterator

import numpy as np

from infersweep.store.tuning import AxisEffect
from infersweep.tuning.outlook import Outlook
from infersweep.tuning.space import NOISE

MATTERS = 0.05  # a smaller loss can't be told from noise in single trials


def axis_effects(outlook: Outlook, winner: int) -> Iterator[AxisEffect]:
    candidates, layout, known = outlook.space.candidates, outlook.layout, outlook.known
    own, setups = candidates[winner].settings, np.unique(layout.setup, return_index=True)[1]
    measured = [candidates[each.point].settings for each in known.readings]
    failed = [candidates[at].settings for at in setups if candidates[at].server in known.unfit]
    for axis in layout.axes:
        values = list(dict.fromkeys(candidates[at].settings.get(axis) for at in setups))
        if len(values) < 2:
            continue
        worked = {settings.get(axis) for settings in (own, *measured)}
        refused = {settings.get(axis) for settings in failed}
        unfit = [value for value in values if value in refused - worked]
        untried = [value for value in values if value not in refused | worked]
        losses = {}
        for value in (value for value in values if value in worked and value != own.get(axis)):
            having = [at for at in setups if candidates[at].settings.get(axis) == value]
            nearest = max(having, key=lambda at: len(candidates[at].settings.items() & own.items()))
            losses[value] = _loss(outlook, winner, nearest)
        worst = max(losses, key=lambda value: losses[value][0], default=None)
        matters = None
        if any(loss - 2 * doubt > 0 and loss > MATTERS for loss, doubt in losses.values()):
            matters = True
        elif losses and all(abs(loss) + doubt < MATTERS for loss, doubt in losses.values()):
            matters = None if unfit else False
        loss = None if not losses else round(max(0.0, float(-np.expm1(-losses[worst][0]))), 3)
        yield AxisEffect(
            axis=axis, matters=matters, worst=worst, loss=loss, unfit=unfit, untried=untried
        )


def _loss(outlook: Outlook, winner: int, other: int) -> tuple[float, float]:
    """How much less the other's setup scores at its best load, and the doubt of that."""
    layout, scores = outlook.layout, outlook.scores
    loads = np.flatnonzero(layout.setup == layout.setup[other])
    doubts = np.sqrt(outlook.slowness.variance[loads] + outlook.slowness.variance[winner])
    meeting = np.ones(len(loads), dtype=bool)
    if strain := outlook.strain:
        meeting = strain.mean[loads] <= max(strain.mean[winner], 0) + NOISE
        if not meeting.any():
            at = np.argmin(strain.mean[loads])
            doubt = np.hypot(doubts[at] * strain.slope, np.sqrt(strain.variance[loads[at]]))
            return 20.0, 0.0 if strain.mean[loads[at]] > 2 * doubt else 20.0
    best = np.argmax(np.where(meeting, scores[loads], -np.inf))
    return float(scores[winner] - scores[loads[best]]), float(doubts[best])
