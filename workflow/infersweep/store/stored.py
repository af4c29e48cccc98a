"""Reads all the points and searches of a folder, also those that its experiment no longer names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infersweep.config.experiment import ExperimentSettings
from infersweep.config.overrides import value_at
from infersweep.model.records import PointRecord, Record, SearchRecord
from infersweep.plan.targets import Category
from infersweep.store.folder import CorruptRecordError, ExperimentFolder, read_record
from infersweep.store.gather import Reader, spared_by_the_collector
from infersweep.store.listing import Listed, Listing
from infersweep.store.results import Results

SUPERSEDED = "superseded"  # holds a folder like an experiment's for each result that doesn't count


def superseded(folder: ExperimentFolder) -> dict[str, list[Record]]:
    """By name, the results that gave way to others in a merge."""
    found: dict[str, list[Record]] = {}
    for category, kind in (("points", PointRecord), ("searches", SearchRecord)):
        for file in folder.path.glob(f"{SUPERSEDED}/*/{category}/*.json"):
            with suppress(CorruptRecordError):
                found.setdefault(file.stem, []).append(read_record(file, kind))
    return found


@spared_by_the_collector()
def gather_stored(path: Path, listing: Listing | None) -> Results:
    """A result that `listing` doesn't name has no labels.

    It is judged by the limits of the listed target that is most like it, so that last month's
    points are held to the same SLO and price as tonight's.
    """
    reader = Reader(ExperimentFolder(path))
    listed = {item.name: item for item in listing.targets} if listing else {}
    searches = dict(_records(reader, "searches", SearchRecord))
    probes = {
        probe.point
        for record in searches.values()
        if isinstance(record, SearchRecord)
        for probe in record.probes
    }
    points = {
        name: record
        for name, record in _records(reader, "points", PointRecord)
        if name in listed or name not in probes  # a search brings its own probes
    }
    renamed = {
        record.variant: listed[name].variant
        for name, record in (points | searches).items()
        if name in listed and listing and record.variant not in listing.variants
    }
    models = _models(list(listed.values()))
    targets = []
    categories: dict[Category, dict[str, Record]] = {"points": points, "searches": searches}
    for category, records in categories.items():
        for name, record in records.items():
            variant = renamed.get(record.variant, record.variant)
            own = {"category": category, "name": name, "variant": variant, "repeat": record.repeat}
            model = _most_alike(models, record, variant)
            targets.append(listed.get(name) or model.model_copy(update=own | {"labels": {}}))
    named = listing.variants if listing else ()
    variants = (*named, *sorted({item.variant for item in targets} - set(named))) or ("default",)
    whole = Listing(
        options=listing.options if listing else ExperimentSettings(),
        variants=variants,
        baseline=listing.baseline if listing else variants[0],
        targets=targets,
    )
    return reader.results(whole, {}, {})


def with_unlisted(results: Results) -> Results:
    """`results`, and whatever else their folder holds."""
    named = {entry.name for entry in results.entries}
    if results.folder.names("points") | results.folder.names("searches") <= named:
        return results
    return gather_stored(results.folder.path, results.listing)


def _records(reader: Reader, category: str, kind: type[Record]) -> Iterator[tuple[str, Record]]:
    for name in sorted(reader.names[category]):
        if record := reader.read(category, name, kind):
            yield name, record


def _models(listed: list[Listed]) -> list[Listed]:
    """The targets whose limits others may take: just one, where all have the same."""
    firsts = [item for item in listed if item.repeat == 1 and item.category != "accuracy"]
    if len({(item.limits.key, item.cost) for item in firsts}) > 1:
        return firsts
    return firsts[:1] or [Listed(category="points", name="", variant="", repeat=1, labels={})]


def _most_alike(models: list[Listed], record: Record, variant: str) -> Listed:
    def likeness(item: Listed) -> tuple[bool, int]:
        shared = sum(value_at(record.settings, path) == v for path, v in item.labels.items())
        return item.variant == variant, shared

    return max(models, key=likeness)
