"""`exclude`: rules that leave points out."""

from collections.abc import Mapping
from typing import Any

from infersweep.config.base import identity_of
from infersweep.config.document import UNSET, YamlTable
from infersweep.config.experiment import PointSettings
from infersweep.config.mistakes import did_you_mean
from infersweep.config.overrides import leaves, nest, value_at
from infersweep.config.passthrough import as_text
from infersweep.errors import UsageError


class Exclusions:
    """A rule matches on settings, on `variant`, and on the row of a named axis."""

    def __init__(self, rules: list[YamlTable]) -> None:
        self.rules = [list(leaves(nest(rule))) for rule in rules if rule]
        self.unseen = {path: origin for rule in self.rules for path, _, origin in rule}
        self.names: set[str] = set()

    def match(
        self, written: YamlTable, names: Mapping[str, Any], settings: PointSettings | None = None
    ) -> bool:
        """With `settings`, defaults count too."""
        if not self.rules:
            return False
        self.names.update(names)
        values = {}
        for path in {path for rule in self.rules for path, _, _ in rule}:
            value = value_at(written, path)
            if "." not in path:
                value = names.get(path, value)
            if value is UNSET and settings:
                value = value_at(settings, path)
                value = value if value is UNSET else identity_of(value)
            if value is not UNSET:
                self.unseen.pop(path, None)
            values[path] = value
        return any(all(_same(values[path], want) for path, want, _ in rule) for rule in self.rules)

    def refuse_unknown_paths(self) -> None:
        for path, origin in self.unseen.items():
            hint = did_you_mean(path, self.names)
            raise UsageError(f"{origin}: exclude: no point has {path}{hint}")


def _same(value: Any, wanted: Any) -> bool:
    if value is UNSET or wanted is UNSET:
        return value is wanted
    if isinstance(wanted, list) and not isinstance(value, list):
        return any(_same(value, one) for one in wanted)
    return as_text(value) == as_text(wanted)
