"""plan.json: which stored results make up an experiment, so that a folder can be read alone."""

from collections import Counter
from typing import Any

from pydantic import BaseModel

from infersweep.config.experiment import Outline
from infersweep.config.judging import Cost, Slo
from infersweep.config.passthrough import as_text
from infersweep.plan.identity import flatten
from infersweep.plan.targets import Experiment, Shelf
from infersweep.store.record import SCHEMA_VERSION, PointRecord

LISTING_FILE = "plan.json"
_OVERRIDES: dict[str, Any] = {"variants": {}, "sweep": {}, "exclude": []}  # may hold secrets


class Listed(BaseModel):
    shelf: Shelf
    name: str
    variant: str
    repeat: int
    labels: dict[str, Any]
    slo: Slo | None = None
    cost: Cost | None = None


class Listing(BaseModel):
    schema_version: int = SCHEMA_VERSION
    outline: Outline
    variants: tuple[str, ...]
    baseline: str
    targets: list[Listed]


def listing_of(experiment: Experiment) -> Listing:
    return Listing(
        outline=experiment.outline.model_copy(update=_OVERRIDES),
        variants=experiment.variants,
        baseline=experiment.baseline,
        targets=[
            Listed(
                shelf=target.shelf,
                name=target.name,
                variant=target.variant,
                repeat=target.repeat,
                labels=dict(target.labels),
                slo=target.settings.slo,
                cost=target.settings.cost,
            )
            for target in experiment.targets
        ],
    )


def inferred_listing(records: dict[str, PointRecord]) -> Listing:
    """For points that no experiment names: each is labelled by the settings that vary."""
    settings = {name: dict(flatten(record.settings)) for name, record in records.items()}
    values: dict[tuple[str, str], set[str]] = {}
    paths = dict.fromkeys(path for flat in settings.values() for path in flat)
    for name, flat in settings.items():
        for path in paths:
            values.setdefault((path, records[name].variant), set()).add(as_text(flat.get(path)))
    # What differs between variants alone is the variants' meaning, not an axis.
    varying = Counter(path for (path, _), seen in values.items() if len(seen) > 1)
    variants = tuple(sorted({record.variant for record in records.values()})) or ("default",)
    targets = [
        Listed(
            shelf="points",
            name=name,
            variant=record.variant,
            repeat=record.repeat,
            labels={
                path: value if isinstance(value, int | float) else as_text(value)
                for path in varying
                if (value := settings[name].get(path)) is not None
            },
        )
        for name, record in sorted(records.items())
    ]
    return Listing(outline=Outline(), variants=variants, baseline=variants[0], targets=targets)
