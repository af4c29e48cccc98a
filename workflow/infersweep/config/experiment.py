"""An experiment file: the settings of a point, and how they vary."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from infersweep.config.accuracy import Accuracy
from infersweep.config.base import Count, CountOrZero, NonNegative, Positive, Settings, setting
from infersweep.config.cluster import Cluster, Ray, Slurm
from infersweep.config.history import History
from infersweep.config.judging import Compare, Cost, Gate, Search, Slo
from infersweep.config.load import Load
from infersweep.config.observe import Observe
from infersweep.config.server import Server
from infersweep.config.tuning import Demand, Tune
from infersweep.secrecy import declare_public


class Control(Settings):
    point_timeout_s: Positive | None = setting(None, "The time limit of a point, with its warm-up.")
    hang_timeout_s: NonNegative | None = setting(
        None,
        "A server that is silent for this long, and as long again after a probe, is restarted. By "
        "default it follows the server's pace; 0 never restarts one.",
        in_id=False,
    )
    cooldown_s: NonNegative = setting(0, "A pause between two points.")
    max_failures: CountOrZero = setting(
        2, "After this many failures in a row, skip the rest of the group; 0 never skips."
    )
    skip_by: tuple[str, ...] = setting(
        (), "The settings that a group shares; by default all of `server`."
    )


class SiteSettings(Settings):
    """What config/config.yaml gives every experiment."""

    hardware: str = setting("local", "A label, which counts in the id. It may hold `{hostname}`.")
    cluster: Cluster = setting(Cluster(), "The machines.")
    slurm: Slurm = setting(Slurm(), "For the Slurm profile.")
    ray: Ray = setting(Ray(), "For the Ray profile.")


class PointSettings(SiteSettings):
    """Everything that a variant, an axis or `--set` can change."""

    server: Server = setting(..., "What is measured.")
    load: Load = setting(..., "The requests that are sent, and how.")
    control: Control = setting(Control(), "Time limits, pauses and skipping.")
    observe: Observe = setting(Observe(), "What is recorded beside the load.")
    accuracy: Accuracy | None = setting(None, "Score each server with lm-eval.")
    slo: Slo | None = setting(None, "Latency limits, for goodput and for `search`.")
    cost: Cost | None = setting(None, "Prices, for the cost per million tokens.")
    not_secret: tuple[str, ...] = setting(
        (), "Names in `server` or `load`, such as `MODEL_KEY`, whose values only look like secrets."
    )

    @model_validator(mode="after")
    def _declare_public(self) -> Self:
        if self.not_secret:
            found = self.public_values()
            if unused := set(self.not_secret) - {name for name, _ in found}:
                raise ValueError(f"not_secret: no setting is named {min(unused)}")
            declare_public(value for _, value in found)
        return self

    def public_values(self) -> list[tuple[str, str]]:
        """The names in `not_secret`, each with its values."""
        return sorted(set(_named(self.model_dump(include={"server", "load"}), self.not_secret)))


def _named(data: Any, names: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for name, value in data.items() if isinstance(data, dict) else ():
        if name in names and not isinstance(value, dict):
            yield name, str(value)
        yield from _named(value, names)


class ExperimentSettings(Settings):
    """What holds for a whole experiment."""

    format: Annotated[Count, Field(le=1)] = setting(1, "The version of this file format.")
    name: str | None = setting(None, "Its folder under results; by default the file's stem.")
    description: str = setting("", "Shown at the top of the report.")
    variants: dict[str, dict[str, Any] | None] = setting({}, "Named overrides to compare.")
    baseline: str | None = setting(None, "The variant to compare with; by default the first.")
    sweep: dict[str, list[Any] | dict[str, Any]] = setting({}, "Axes, which are crossed.")
    exclude: list[dict[str, Any]] = setting([], "Leave out the points that match one of these.")
    repeats: Count = setting(1, "How often to measure each point, each time on a fresh server.")
    compare: Compare = setting(Compare(), "How variants are compared.")
    history: History = setting(History(), "How the stored runs are told apart.")
    gate: Gate | None = setting(None, "What makes the run exit with 3.")
    search: Search | None = setting(None, "Find the highest load that meets `slo`.")
    tune: Tune | None = setting(None, "Find the best of the sweep's points, within a budget.")
    demand: Demand | None = setting(None, "Work out the replicas and GPUs that serve this.")


class SiteFile(SiteSettings):
    """config/config.yaml."""

    experiments: list[str] | str = setting([], "Files, folders or globs.")
    results: str = setting("../results", "The results folder.")
    profile: Literal["local", "slurm", "ray"] = setting("local", "The profile of `dvc repro`.")
