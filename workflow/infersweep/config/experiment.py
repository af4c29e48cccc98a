"""An experiment file: the settings of a point, and how they vary."""

from typing import Annotated, Any, Literal

from pydantic import Field

from infersweep.config.accuracy import Accuracy
from infersweep.config.base import Count, CountOrZero, NonNegative, Positive, Settings, setting
from infersweep.config.cluster import Cluster, Ray, Slurm
from infersweep.config.judging import Compare, Cost, Gate, Search, Slo
from infersweep.config.load import Load
from infersweep.config.observe import Observe
from infersweep.config.server import Server


class Control(Settings):
    point_timeout_s: Positive | None = setting(None, "The time limit of a point, with its warm-up.")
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


class Outline(Settings):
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
    gate: Gate | None = setting(None, "What makes the run exit with 3.")
    search: Search | None = setting(None, "Find the highest load that meets `slo`.")


class SiteFile(SiteSettings):
    """config/config.yaml."""

    experiments: list[str] | str = setting([], "Files, folders or globs.")
    results: str = setting("../results", "The results folder.")
    profile: Literal["local", "slurm", "ray"] = setting("local", "The profile of `dvc repro`.")
