"""The limits that a point is judged by. They count in no id, so they may change at any time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

from infersweep.config.experiment import PointSettings
from infersweep.config.judging import Slo
from infersweep.model.metrics import DISTRIBUTIONS, TABLE
from infersweep.model.settings import LoadView

# With a mix, each class is held to these limits of the point's `slo`, and the whole to the others.
_OF_A_USER = {each.name for each in TABLE if each.source in DISTRIBUTIONS}


@dataclass(frozen=True)
class Limits:
    """Where one is None, the limit that the point was measured under holds."""

    max_error_rate: float | None = None
    max_template_tokens: int | None = None
    slo: Slo | None = None
    class_slos: dict[str, Slo] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: PointSettings) -> "Limits":
        load = settings.load
        return cls(load.max_error_rate, load.max_template_tokens, settings.slo, load.class_slos)

    def error_rate_for(self, load: LoadView) -> float:
        return load.max_error_rate if self.max_error_rate is None else self.max_error_rate

    def of_class(self, name: str, *, has_tokens: bool) -> "Limits":
        """A class of embeddings inherits no limit on the tokens of the other classes."""
        inherited = self._part(lambda key: key in _OF_A_USER if has_tokens else key == "e2e_ms")
        slo = self.class_slos.get(name) or (inherited if inherited.limits else None)
        return replace(self, slo=slo, class_slos={})

    def of_whole_mix(self) -> "Limits":
        has_any = self.slo or self.class_slos
        whole = self._part(lambda key: key not in _OF_A_USER)
        return replace(self, slo=whole if has_any else None, class_slos={})

    def _part(self, keeps: Callable[[str], bool]) -> Slo:
        """It may have no limit."""
        given = vars(self.slo) if self.slo else {}
        kept = {name: limit for name, limit in given.items() if keeps(name)}
        return cast(Slo, Slo.model_construct(**kept))

    @property
    def key(self) -> str:
        """Differs where the limits do."""
        slos = [self.slo and self.slo.limits, *((k, v.limits) for k, v in self.class_slos.items())]
        return f"{self.max_error_rate} {self.max_template_tokens} {slos}"
