"""The JSON Schema and the config reference, both made from the settings' models."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from infersweep.config.base import Settings, counts_in_id
from infersweep.config.datasets import Dataset, NamedDataset
from infersweep.config.experiment import ExperimentSettings, PointSettings, SiteFile, SiteSettings
from infersweep.config.load import Length, Pause, Warmup
from infersweep.config.mistakes import models_in
from infersweep.config.observe import Profiler
from infersweep.config.paths import File
from infersweep.model.metrics import TABLE

# These may be written as one plain value, too.
_SHORT_FORMS = {Length: "integer", Pause: "number", Warmup: "integer", Profiler: "string"}
_NOT_SECTIONS = (Dataset, File, Length, Pause)
_HEAD = """\
# Config reference

Made by `infersweep schema --markdown` from the models that check your files; `infersweep schema`
prints the same as [JSON Schema](experiment.schema.json). [Experiments](experiments.md) explains
how the keys combine. "Id" says whether changing a key measures a point again.
"""


class ExperimentFile(PointSettings, ExperimentSettings):
    """An infersweep experiment."""


def json_schema() -> str:
    schema = ExperimentFile.model_json_schema()
    definitions = schema["$defs"]
    # A variant or an axis may give what the file's own sections leave out.
    for part in (schema, definitions["Server"]):
        del part["required"]
    for model, kind in _SHORT_FORMS.items():
        definitions[model.__name__] = {"anyOf": [{"type": kind}, definitions[model.__name__]]}
    return json.dumps(_without_titles(schema), indent=1) + "\n"


def _without_titles(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_titles(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_titles(part)
        for key, part in schema.items()
        if key != "title" and not (key == "default" and isinstance(part, dict))
    }


def reference_page() -> str:
    site_keys = SiteFile.model_fields.keys() - SiteSettings.model_fields.keys()
    lines = [_HEAD, "## An experiment file\n"]
    lines += _table({**PointSettings.model_fields, **ExperimentSettings.model_fields}, {"hardware"})
    seen: set[type[BaseModel]] = set()
    for name, field in ExperimentFile.model_fields.items():
        lines += _sections(name, field, name in ("server", "load", "observe", "accuracy"), seen)
    lines.append("## config/config.yaml\n\nBeside `hardware`, `cluster`, `slurm` and `ray`:\n")
    lines += _table({k: f for k, f in SiteFile.model_fields.items() if k in site_keys}, set())
    lines += ["## config/datasets.yaml\n\nUnder each name:\n"]
    lines += _table(NamedDataset.model_fields, {"sha256"})
    return "\n".join([*lines, *_metrics()])


def _metrics() -> Iterator[str]:
    yield "## Metrics\n"
    yield "`NAME.*` has the statistics `mean`, `p50`, `p90`, `p95`, `p99` and `max`.\n"
    yield "| metric | unit | better | definition |\n| --- | --- | --- | --- |"
    for metric in TABLE:
        name = f"{metric.name}.*" if metric.of_requests else metric.name
        better = "higher" if metric.higher_is_better else "lower"
        yield f"| `{name}` | {metric.unit} | {better} | {metric.definition} |"
    yield ""


def _sections(path: str, field: FieldInfo, in_id: bool, seen: set[Any]) -> Iterator[str]:
    for model in models_in(field.annotation):
        if model in seen or model in _NOT_SECTIONS:
            continue
        seen.add(model)
        fields = model.model_fields
        kinds = get_args(fields["kind"].annotation) if "kind" in fields else ()
        yield f"### `{path}`" + (f" with `kind: {kinds[0]}`" if len(kinds) == 1 else "") + "\n"
        if model.__doc__:
            yield f"{model.__doc__}\n"
        counted = {key for key, each in fields.items() if in_id and counts_in_id(each)}
        yield from _table(fields, counted)
        for key, each in fields.items():
            yield from _sections(f"{path}.{key}", each, key in counted, seen)


def _table(fields: dict[str, FieldInfo], counted: set[str]) -> Iterator[str]:
    yield "| key | default | id | meaning |\n| --- | --- | --- | --- |"
    for key, field in fields.items():
        choices = _choices(field.annotation)
        meaning = (field.description or "") + (f" One of {choices}." if choices else "")
        is_section = any(model not in _NOT_SECTIONS for model in models_in(field.annotation))
        in_id = "yes" if key in counted else "see below" if is_section else "no"
        yield f"| `{key}` | {_default(field)} | {in_id} | {meaning} |"
    yield ""


def _choices(annotation: Any) -> str:
    values = get_args(annotation) if get_origin(annotation) is Literal else ()
    return ", ".join(f"`{value}`" for value in values) if len(values) > 1 else ""


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, Settings) or field.default in (None, "", (), [], {}):
        return ""
    text = field.default if isinstance(field.default, str) else json.dumps(field.default)
    return f"`{text}`"
