"""Crosses a sweep's axes into scenarios."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infersweep.config.document import Origin, YamlTable
from infersweep.config.experiment import PointSettings
from infersweep.config.mistakes import did_you_mean
from infersweep.config.overrides import leaves, nest, overlap
from infersweep.errors import UsageError

MAX_POINTS = 100_000


@dataclass(frozen=True)
class Scenario:
    """One choice from each axis."""

    layers: tuple[YamlTable, ...] = ()
    labels: tuple[tuple[str, Any], ...] = ()  # see `Target.labels`, but as written


def scenarios(sweep: YamlTable) -> list[Scenario]:
    axes = {name: list(_rows(name, rows, sweep.origins[name])) for name, rows in sweep.items()}
    for (name, rows), (other, other_rows) in itertools.combinations(axes.items(), 2):
        refuse_overlap(paths_set(other_rows), f"the axis {other}", paths_set(rows), f"axis {name}")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        origin = next(iter(sweep.origins.values()))
        raise UsageError(f"{origin}: sweep: {count:,} points; the limit is {MAX_POINTS:,}")
    return [_joined(choice) for choice in itertools.product(*axes.values())]


def paths_set(rows: list[Scenario]) -> dict[str, Origin]:
    layers = {id(layer): layer for row in rows for layer in row.layers}
    return {path: origin for layer in layers.values() for path, _, origin in leaves(layer)}


def refuse_overlap(
    paths: dict[str, Origin], who: str, earlier: dict[str, Origin], whose: str
) -> None:
    for (path, origin), (other, other_origin) in itertools.product(paths.items(), earlier.items()):
        if overlap(path, other):
            raise UsageError(
                f"{origin}: {path}: {who} would override {other} of the {whose} ({other_origin}); "
                "set it in one place"
            )


def _joined(parts: tuple[Scenario, ...]) -> Scenario:
    return Scenario(
        tuple(layer for part in parts for layer in part.layers),
        tuple(label for part in parts for label in part.labels),
    )


def _is_path(key: str) -> bool:
    return key.partition(".")[0] in PointSettings.model_fields


def _is_row(value: Any) -> bool:
    return isinstance(value, YamlTable) and any(_is_path(key) or key == "sweep" for key in value)


def _rows(axis: str, rows: Any, origin: Origin) -> Iterator[Scenario]:
    if not isinstance(rows, list | YamlTable) or not rows:
        raise UsageError(f"{origin}: sweep.{axis}: expected a list of values, such as [1, 8, 64]")
    if isinstance(rows, YamlTable) and _is_path(axis) and "." not in axis:
        for key in (key for key, row in rows.items() if isinstance(row, list)):
            raise UsageError(f"{rows.origins[key]}: sweep.{axis}: write this axis as {axis}.{key}")
    named = rows.items() if isinstance(rows, YamlTable) else ((None, row) for row in rows)
    for name, row in named:
        row_origin = rows.origins[name] if isinstance(rows, YamlTable) and name else origin
        if "." in axis or (_is_path(axis) and not _is_row(row)):
            overrides = YamlTable()
            overrides.put(axis, row, row_origin)
            yield Scenario((nest(overrides),), ((axis, row),))
        elif isinstance(row, YamlTable) or (row is None and name):
            yield from _row(axis, name, row or YamlTable())
        else:
            raise UsageError(
                f"{row_origin}: sweep.{axis}: an axis of plain values is named by a dotted path"
                + did_you_mean(f"load.{axis}", _section_paths())
            )


def _row(axis: str, name: str | None, row: YamlTable) -> Iterator[Scenario]:
    layer = nest(row.only(row.keys() - {"sweep"}))
    labels = ((axis, name),) if name else tuple(_row_labels(row))
    own = Scenario((layer,), labels)
    inner = row.get("sweep", YamlTable())
    if not isinstance(inner, YamlTable):
        raise UsageError(f"{row.origins['sweep']}: sweep.{axis}.sweep: expected a mapping of axes")
    below = scenarios(inner)
    refuse_overlap(paths_set(below), "the row's sweep", paths_set([own]), "row")
    for scenario in below:
        yield _joined((own, scenario))


def _row_labels(row: YamlTable, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        path = prefix + key
        if path == "sweep":
            continue
        if isinstance(value, YamlTable) and not path.endswith("_tokens"):
            yield from _row_labels(value, f"{path}.")
        else:
            yield path, value


def _section_paths() -> list[str]:
    sections = {name: PointSettings.model_fields[name].annotation for name in ("load", "server")}
    return [
        f"{name}.{key}"
        for name, model in sections.items()
        for key in getattr(model, "model_fields", ())
    ]
