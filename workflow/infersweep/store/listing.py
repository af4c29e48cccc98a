"""plan.json: which stored results make up an experiment, so that a folder can be read alone."""

from collections import Counter
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from infersweep.audit.limits import Limits
from infersweep.config.experiment import ExperimentSettings
from infersweep.config.judging import Cost, Slo
from infersweep.config.passthrough import as_text
from infersweep.model.records import SCHEMA_VERSION, PointRecord
from infersweep.plan.identity import flatten
from infersweep.plan.targets import Category, Experiment

LISTING_FILE = "plan.json"
_OVERRIDES: dict[str, Any] = {"variants": {}, "sweep": {}, "exclude": []}  # may hold secrets


class Listed(BaseModel, defer_build=True):
    model_config = ConfigDict(populate_by_name=True)

    category: Category = Field(alias="shelf")
    name: str
    variant: str
    repeat: int
    labels: dict[str, Any]
    slo: Slo | None = None
    class_slos: dict[str, Slo] = Field(default_factory=dict, exclude_if=lambda slos: not slos)
    cost: Cost | None = None
    max_error_rate: float | None = None
    max_template_tokens: int | None = None

    @property
    def limits(self) -> Limits:
        return Limits(self.max_error_rate, self.max_template_tokens, self.slo, self.class_slos)


class Listing(BaseModel, defer_build=True):
    model_config = ConfigDict(populate_by_name=True)

    schema_version: int = SCHEMA_VERSION
    options: ExperimentSettings = Field(alias="outline")
    variants: tuple[str, ...]
    baseline: str
    targets: list[Listed]


def listing_of(experiment: Experiment) -> Listing:
    return Listing(
        options=experiment.options.model_copy(update=_OVERRIDES),
        variants=experiment.variants,
        baseline=experiment.baseline,
        targets=[
            Listed(
                category=target.category,
                name=target.name,
                variant=target.variant,
                repeat=target.repeat,
                labels=dict(target.labels),
                slo=target.settings.slo,
                class_slos=target.settings.load.class_slos,
                cost=target.settings.cost,
                max_error_rate=target.settings.load.max_error_rate,
                max_template_tokens=target.settings.load.max_template_tokens,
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
            category="points",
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
    return Listing(
        options=ExperimentSettings(), variants=variants, baseline=variants[0], targets=targets
    )
