"""What an experiment asks for: its points, searches and accuracy scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from infersweep.config.base import whole
from infersweep.config.document import YamlTable
from infersweep.config.experiment import ExperimentSettings, PointSettings
from infersweep.config.judging import Search
from infersweep.plan.identity import digest, file_name, point_stem

Category = Literal["points", "searches", "accuracy"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
BENCH = "bench"  # the experiment of `infersweep bench`, which no file describes
# The parts of a search's identity that its probes lack.
SEARCH_KEYS = {"search", "slo", "rounds", "limit_s"}


@dataclass(frozen=True)
class Target:
    """One JSON file to be made: results/<experiment>/<category>/<name>.json."""

    category: Category
    name: str
    id: str
    variant: str
    repeat: int  # from 1
    # Its place in the sweep, in the axes' order: a swept path and its value, or a named axis and
    # its row's name. Variants of one scenario have the same labels.
    labels: Mapping[str, Any]
    settings: PointSettings  # a search's are those of its lowest probe
    identity: Mapping[str, Any]
    server_id: str  # the hash of the hardware, the server and any profiler
    search: Search | None = None
    # The merged YAML behind `settings`, to tell which line a mistake stands on.
    written: YamlTable | None = field(default=None, compare=False, repr=False)

    @property
    def title(self) -> str:
        return title_of(self.variant, self.labels, self.repeat, self.name)

    @classmethod
    def first(
        cls,
        settings: PointSettings,
        server: Mapping[str, Any],
        server_id: str,
        variant: str,
        labels: Mapping[str, Any],
        search: Search | None,
        written: YamlTable | None,
    ) -> "Target":
        """The first repeat of a point, or of a search that starts at it."""
        identity = {**server, "load": settings.load.identity(), "repeat": 1}
        category: Category = "points"
        stem = point_stem(settings)
        if search:
            category, stem = "searches", f"search-{stem}"
            slo = settings.slo.identity() if settings.slo else {}
            if slos := settings.load.class_slos:
                slo["mix"] = {name: each.identity() for name, each in slos.items()}
            identity |= {"search": search.identity(), "slo": slo}
            if rounds := settings.load.rounds:  # the count of requests follows the concurrency
                identity["rounds"] = rounds
            if limit := settings.control.point_timeout_s:  # a probe that takes longer fails the SLO
                identity["limit_s"] = float(limit)
        target_id = digest(identity)
        name = file_name(stem, 1, target_id)
        return cls(
            category,
            name,
            target_id,
            variant,
            1,
            labels,
            settings,
            identity,
            server_id,
            search,
            written,
        )

    def identified(self, identity: Mapping[str, Any], stem: str, **changes: Any) -> "Target":
        target_id, repeat = digest(identity), identity["repeat"]
        name = file_name(stem, repeat, target_id)
        return replace(self, name=name, id=target_id, identity=identity, repeat=repeat, **changes)

    def repeated(self, repeat: int, **identity: Any) -> "Target":
        """Another repeat of this first one."""
        stem = self.name.rpartition("-r1-")[0]
        return self.identified({**self.identity, **identity, "repeat": repeat}, stem)

    def probe(self, value: float) -> "Target":
        """The point that a search measures at this value; a sweep's point there is the same."""
        assert self.search
        key = self.search.over.removeprefix("load.")
        number = whole(value)
        load = self.settings.load.model_copy(update={key: number})
        settings = self.settings.model_copy(update={"load": load})
        kept = self.identity.keys() - SEARCH_KEYS
        return self.identified(
            {**{key: self.identity[key] for key in kept}, "load": load.identity()},
            point_stem(settings),
            category="points",
            settings=settings,
            search=None,
            labels={**self.labels, self.search.over: number},
        )


def title_of(variant: str, labels: Mapping[str, Any], repeat: int, name: str) -> str:
    """A target as people read it: `ngram concurrency=8 repeat 2`."""
    words = [variant] * (variant != "default")
    words += [f"{path.rpartition('.')[2]}={value}" for path, value in labels.items()]
    words += [kind for kind in ("search", "accuracy") if name.startswith(f"{kind}-")]
    words += [f"repeat {repeat}"] * (repeat > 1)
    return " ".join(words) or "the point"


def repeats_of(first: Target, repeats: int, twin: int) -> list[Target]:
    """`twin` counts the variants that have had these very settings, this one included."""
    numbered = {"twin": twin} if twin > 1 else {}
    return [
        first.repeated(repeat, **numbered) if numbered or repeat > 1 else first
        for repeat in range(1, repeats + 1)
    ]


def accuracy_targets(targets: list[Target]) -> list[Target]:
    """One score for each server, in its first repeat, with the labels that its points share."""
    scored: dict[tuple[str, str], Target] = {}
    for target in targets:
        if target.repeat > 1 or not (accuracy := target.settings.accuracy):
            continue
        kept = target.identity.keys() & {"hardware", "server", "twin", "repeat"}
        identity = {key: target.identity[key] for key in kept} | {"accuracy": accuracy.identity()}
        for key in ("model", "tokenizer"):
            if chosen := getattr(target.settings.load, key):
                identity[key] = str(chosen)
        stem = f"accuracy-{target.settings.server.engine}"
        score = target.identified(identity, stem, category="accuracy", search=None)
        earlier = scored.get((score.variant, score.id), score)
        shared = {
            path: value
            for path, value in earlier.labels.items()
            if score.labels.get(path) == value and (path == "load.model" or path[:5] != "load.")
        }
        scored[score.variant, score.id] = replace(earlier, labels=shared)
    return list({score.id: score for score in reversed(scored.values())}.values())[::-1]


@dataclass(frozen=True)
class Experiment:
    name: str
    file: Path
    options: ExperimentSettings
    variants: tuple[str, ...]  # a file without variants has one, `default`
    baseline: str
    targets: tuple[Target, ...]
