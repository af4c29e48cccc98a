"""Expands an experiment file into its targets, checking every one of them."""

import re
import socket
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

from infersweep.config.document import UNSET, Origin, YamlTable, read_table
from infersweep.config.experiment import ExperimentSettings, PointSettings
from infersweep.config.load import Length
from infersweep.config.mistakes import Mistakes, did_you_mean, origin_of, validate
from infersweep.config.overrides import leaves, nest, overlay, value_at
from infersweep.config.passthrough import as_text
from infersweep.config.site import Site, read_site
from infersweep.errors import UsageError
from infersweep.model.metric import split_class
from infersweep.plan.axes import MAX_POINTS, Scenario, paths_set, refuse_overlap, scenarios
from infersweep.plan.exclusion import Exclusions
from infersweep.plan.identity import digest, server_identity
from infersweep.plan.targets import Experiment, Target, accuracy_targets, repeats_of
from infersweep.plan.tuned import as_tuned
from infersweep.secrecy import redact

_SAFE_NAME = re.compile(r"\w[^/\\{}\x00-\x1f]{0,199}")


def is_safe_name(name: str) -> bool:
    return bool(_SAFE_NAME.fullmatch(name))


def read_experiment(file: Path, site: Site | None = None) -> Experiment:
    return expand(read_table(file), file, site or read_site())


def expand(
    table: YamlTable,
    file: Path,
    site: Site,
    sets: YamlTable | None = None,
    sweeps: YamlTable | None = None,
) -> Experiment:
    """`sets` and `sweeps` are the command line's `--set` and `--sweep`."""
    last = nest(sets or YamlTable())
    table = _with_axes(_with_options(table, last), sweeps or YamlTable())
    last = last.only(last.keys() - ExperimentSettings.model_fields.keys())
    _refuse_unknown_sections(table, file)
    options = validate(
        ExperimentSettings, table.only(ExperimentSettings.model_fields.keys() - {"sweep"}), file
    )
    name = options.name or file.stem
    if not is_safe_name(name):
        raise UsageError(
            f"{table.origins.get('name', file)}: name: {name!r} can't name a folder; begin with a "
            "letter or digit, and leave out / \\ { }"
        )
    variants = {key: nest(row or YamlTable()) for key, row in table.get("variants", {}).items()}
    variants = variants or {"default": YamlTable()}
    baseline = options.baseline or next(iter(variants))
    if baseline not in variants:
        hint = did_you_mean(baseline, variants) or f"; the variants are {', '.join(variants)}"
        raise UsageError(f"{table.origins['baseline']}: baseline: no variant {baseline!r}{hint}")
    targets = _Expansion(table, file, site, options, last).targets(variants)
    if "metric" not in options.compare.model_fields_set and not all(
        target.settings.load.generates for target in targets
    ):
        compare = options.compare.model_copy(update={"metric": "requests_per_s"})
        options = options.model_copy(update={"compare": compare})
    _refuse_unknown_class("compare", options.compare.metric, targets, table)
    if options.tune and options.tune.metric:
        _refuse_unknown_class("tune", options.tune.metric, targets, table)
    experiment = Experiment(name, file, options, tuple(variants), baseline, tuple(targets))
    return as_tuned(experiment, table)


def _refuse_unknown_class(key: str, metric: str, targets: list[Target], table: YamlTable) -> None:
    if not (name := split_class(metric)[0]):
        return
    if name not in (names := sorted({each for t in targets for each in t.settings.load.mix})):
        known = f"the classes are {', '.join(names)}" if names else "there is no `load.mix`"
        where = origin_of(table, [key, "metric"])
        raise UsageError(f"{where}: {key}.metric: no class {name!r}; {known}")


def _with_options(table: YamlTable, last: YamlTable) -> YamlTable:
    """The file with what `--set` says of the whole experiment. An empty section is absent."""
    merged = table.only([key for key, value in table.items() if value is not None])
    for key in last.keys() & ExperimentSettings.model_fields.keys():
        merged.put(key, overlay(merged.only([key]), last.only([key])).get(key), last.origins[key])
    return merged.only([key for key, value in merged.items() if value is not None])


def _with_axes(table: YamlTable, extra: YamlTable) -> YamlTable:
    sweep = table.get("sweep", YamlTable())
    if not isinstance(sweep, YamlTable):
        raise UsageError(
            f"{table.origins['sweep']}: sweep: expected axes, such as `load.concurrency: [1, 8]`"
        )
    table["sweep"] = sweep = sweep.copy()
    for path, values in extra.items():
        sweep.put(path, values, extra.origins[path])
    return table


def _refuse_unknown_sections(table: YamlTable, file: Path) -> None:
    if table.keys() == {"sweep"} and not table["sweep"]:
        raise UsageError(f"{file}: this file is empty; an experiment needs a `server`")
    # A misspelt key of a point is named later, together with its other mistakes.
    for key in (
        table.keys() - ExperimentSettings.model_fields.keys() - PointSettings.model_fields.keys()
    ):
        if close := get_close_matches(key, ExperimentSettings.model_fields, n=1, cutoff=0.75):
            raise UsageError(f"{table.origins[key]}: {key}: unknown key; did you mean {close[0]}?")


class _Expansion:
    def __init__(
        self, table: YamlTable, file: Path, site: Site, options: ExperimentSettings, last: YamlTable
    ) -> None:
        self.table, self.file, self.options, self.last = table, file, options, last
        self.context = {"catalog": site.catalog}
        own = table.only(table.keys() - ExperimentSettings.model_fields.keys())
        self.base = overlay(site.inherited, own)
        if "load" not in self.base:
            self.base.put("load", YamlTable(), Origin(str(file)))
        self.exclusions = Exclusions(table.get("exclude", []))
        self.mistakes = Mistakes()
        self.sections: dict[tuple[str, str], Any] = {}  # validated, by how they were written
        self.servers: dict[Any, tuple[dict[str, Any], str]] = {}

    def targets(self, variants: dict[str, YamlTable]) -> list[Target]:
        rows = scenarios(self.table["sweep"])
        if (count := len(rows) * len(variants) * self.options.repeats) > MAX_POINTS:
            raise UsageError(f"{self.file}: {count:,} points; the limit is {MAX_POINTS:,}")
        swept = paths_set(rows)
        searched = self.search_layer(swept)
        for name, layer in variants.items():
            paths = paths_set([Scenario((layer,))])
            refuse_overlap(paths, f"the variant {name}", swept, "sweep")
        targets: list[Target] = []
        seen: dict[tuple[str, str], Target] = {}
        twins: dict[str, list[Target]] = {}
        bases = [reduce(overlay, row.layers, self.base) for row in rows]
        for row, merged in zip(rows, bases, strict=True):
            for name, layer in variants.items():
                first = self.first_repeat(merged, (layer, self.last, searched), row, name)
                if first is None:
                    continue
                if earlier := seen.get((name, first.id)):
                    self.refuse_duplicate(earlier, first)
                    continue
                seen[name, first.id] = first
                twins.setdefault(first.id, []).append(first)
                self.refuse_false_twin(twins[first.id][0], first)
                targets += repeats_of(first, self.options.repeats, len(twins[first.id]))
        self.mistakes.raise_any()
        self.exclusions.refuse_unknown_paths()
        for layer in (*variants.values(), self.last):
            self.refuse_idle_unsets(layer, [*bases, *variants.values()])
        if not targets:
            raise UsageError(f"{self.table.origins['exclude']}: exclude: no point is left")
        return targets + accuracy_targets(targets)

    def search_layer(self, swept: Any) -> YamlTable:
        overrides = YamlTable()
        if search := self.options.search:
            origin = self.table.origins["search"]
            refuse_overlap({search.over: origin}, "the search", swept, "sweep")
            overrides.put(search.over, search.min, origin)
        return nest(overrides)

    def first_repeat(
        self, written: YamlTable, layers: tuple[YamlTable, ...], row: Scenario, variant: str
    ) -> Target | None:
        for layer in filter(None, layers):
            written = overlay(written, layer)
        names = {"variant": variant, **dict(row.labels)}
        # Asked before validation too, since a point may be left out because it can't work.
        if self.exclusions.match(written, names):
            return None
        try:
            settings = self.settings(written)
        except UsageError as error:
            self.mistakes.add(error)
            return None
        if self.exclusions.match(written, names, settings):
            return None
        key = (id(settings.server), repr(written.get("observe")), settings.hardware)
        if key not in self.servers:
            identity = server_identity(settings)
            self.servers[key] = identity, digest(identity)
        labels = {path: self.label(path, value, written, settings) for path, value in row.labels}
        identity, server_id = self.servers[key]
        return Target.first(
            settings, identity, server_id, variant, labels, self.options.search, written
        )

    def settings(self, written: YamlTable) -> PointSettings:
        keys = {
            name: (name, repr(part))
            for name, part in written.items()
            if isinstance(part, YamlTable)
        }
        known = {name: self.sections[key] for name, key in keys.items() if key in self.sections}
        settings = validate(PointSettings, written, self.file, self.context, known=known)
        self.sections.update({key: getattr(settings, name) for name, key in keys.items()})
        if self.options.search and not (settings.slo or settings.load.class_slos):
            raise UsageError(f"{self.table.origins['search']}: search: it needs an `slo` to meet")
        if "{hostname}" in settings.hardware:
            hardware = settings.hardware.replace("{hostname}", socket.gethostname())
            settings = settings.model_copy(update={"hardware": hardware})
        if settings.load.concurrency_per:
            if not settings.server.roles or not settings.load.concurrency:
                raise UsageError(
                    f"{origin_of(written, ['load', 'concurrency_per'])}: load.concurrency_per: "
                    "it needs `server.roles` and `load.concurrency`"
                )
            if not self.options.search:  # a search's bounds are totals
                total = settings.load.concurrency * settings.server.roles.decode.replicas
                load = settings.load.model_copy(update={"concurrency": total})
                settings = settings.model_copy(update={"load": load})
        return settings

    def label(self, path: str, value: Any, written: YamlTable, settings: PointSettings) -> Any:
        if "." not in path and path != "hardware" and isinstance(value, str):
            return str(value)  # a row's name
        resolved = value_at(settings, path)
        if isinstance(resolved, int | float):
            return int(resolved) if isinstance(resolved, float) and resolved % 1 == 0 else resolved
        if isinstance(resolved, Length):
            return resolved.min if resolved.min == resolved.max else str(resolved)
        value = value_at(written, path)
        name = path.rpartition(".")[2]
        return "unset" if value is UNSET else as_text(redact({name: value})[name])

    def refuse_idle_unsets(self, layer: YamlTable, below: list[YamlTable]) -> None:
        """A misspelt one would quietly turn a comparison into an A/A test."""
        for path, value, origin in leaves(layer):
            if value is UNSET and all(value_at(table, path) is UNSET for table in below):
                hint = did_you_mean(path, [known for known, _, _ in leaves(below[0])])
                raise UsageError(f"{origin}: {path}: there is nothing to unset{hint}")

    def refuse_false_twin(self, first: Target, twin: Target) -> None:
        """Twins are told apart by their order alone, so nothing may really differ between them."""
        for key in ("slurm", "cluster", "ray") if twin is not first else ():
            if getattr(first.settings, key) != getattr(twin.settings, key):
                self.mistakes.add(
                    f"{self.table.origins['variants']}: variants: {first.variant} and "
                    f"{twin.variant} differ only in `{key}`, which doesn't count in an id; give "
                    "each its own `hardware` or `server.build`"
                )

    def refuse_duplicate(self, earlier: Target, later: Target) -> None:
        if self.last and earlier.labels == later.labels:
            return  # `--set` has made one scenario of several
        origin = self.table.origins.get("sweep", "--sweep")
        self.mistakes.add(
            f"{origin}: sweep: {_words(earlier)} and {_words(later)} are the same point; "
            "use `repeats` to measure a point again"
        )


def _words(target: Target) -> str:
    return ", ".join(f"{path}={value}" for path, value in target.labels.items())
