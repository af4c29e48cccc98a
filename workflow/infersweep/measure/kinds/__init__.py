"""The kinds of measurement. A kind is one file, and one line of `KINDS`."""

from infersweep.measure.kinds.accuracy import AccuracyKind
from infersweep.measure.kinds.kind import Kind
from infersweep.measure.kinds.offline import OfflineKind
from infersweep.measure.kinds.online import OnlineKind
from infersweep.measure.kinds.search import SearchKind
from infersweep.plan.targets import Target

KINDS: tuple[Kind, ...] = (OfflineKind(), AccuracyKind(), SearchKind(), OnlineKind())


def kind_of(target: Target) -> Kind:
    """The first kind that takes the target."""
    return next(kind for kind in KINDS if kind.takes(target))
