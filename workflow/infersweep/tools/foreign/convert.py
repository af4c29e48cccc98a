"""Reads other tools' configs as experiments."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from infersweep.config.document import UNSET, YamlTable, read_table
from infersweep.errors import UsageError
from infersweep.secrecy import is_secret_name, redact
from infersweep.tools.foreign.container_job import convert_container_job, is_container_job
from infersweep.tools.foreign.draft import Draft
from infersweep.tools.foreign.placeholders import refuse_placeholders
from infersweep.tools.foreign.trtllm_job import convert_trtllm_job, is_trtllm_job

_FORMATS = ((is_trtllm_job, convert_trtllm_job), (is_container_job, convert_container_job))
_LONGEST_ON_ONE_LINE = 70


def as_experiment(table: YamlTable, file: Path, sets: YamlTable | None = None) -> YamlTable | None:
    """The equivalent experiment, or None if `table` isn't another tool's config.

    Either kind of file is refused while it has a placeholder that `sets` (`--set`) doesn't fill.
    """
    draft = _draft(table, file)
    if draft is None:
        refuse_placeholders(table, sets)
        return None
    refuse_placeholders(draft.table, sets, source=table)
    return draft.table


def converted_text(file: Path) -> str:
    """The equivalent experiment as YAML, placeholders included."""
    table = read_table(file)
    draft = _draft(table, file)
    if draft is None and "server" in table:
        raise UsageError(f"{file}: this is an experiment already; give it to `infersweep run`")
    if draft is None:
        raise UsageError(
            f"{file}: not a config that can be converted: expected `worker_config` (TensorRT-LLM's "
            "Slurm benchmark) or `LLMBenchmark` (container throughput) at the top level"
        )
    public = redact(_without_secret_variables(draft.table, draft.notes))
    yaml, text = YAML(), io.StringIO()
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(_styled(public), text)
    return "".join(f"# {' '.join(note.split())}\n" for note in draft.notes) + text.getvalue()


def _draft(table: YamlTable, file: Path) -> Draft | None:
    if _is_srt_slurm_recipe(table):
        raise UsageError(
            f"{file}: this is a recipe for srt-slurm (srtctl), which can't be converted. Write an "
            "experiment with `server.roles`, as config/experiments/disaggregated.yaml does"
        )
    return next((convert(table, file) for matches, convert in _FORMATS if matches(table)), None)


def _is_srt_slurm_recipe(table: YamlTable) -> bool:
    """It has a `benchmark` section too. One with overrides keeps all its sections under `base`."""
    recipe = table["base"] if isinstance(table.get("base"), dict) else table
    is_other = "server" in recipe or "worker_config" in recipe
    return not is_other and "model" in recipe and not {"resources", "backend"}.isdisjoint(recipe)


def _without_secret_variables(table: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Processes inherit the environment, so such a variable needs no place in the file."""
    kept = {}
    for key, value in table.items():
        if key == "env" and isinstance(value, dict):
            secret = [name for name in value if is_secret_name(name)]
            notes += [f"{name} is a secret and is left out: export it instead." for name in secret]
            value = {name: item for name, item in value.items() if name not in secret}
        kept[key] = _without_secret_variables(value, notes) if isinstance(value, dict) else value
    return kept


def _styled(value: Any) -> Any:
    """Plain data, with short collections of plain values on one line."""
    if value is UNSET:
        raise UsageError("!unset has no meaning in another tool's config; remove the key")
    if isinstance(value, float):
        return float(value)
    if not isinstance(value, dict | list):
        return str(value) if isinstance(value, str) else value
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled, items = CommentedMap({k: _styled(v) for k, v in value.items()}), [*value.values()]
    else:
        styled, items = CommentedSeq(map(_styled, value)), value
    is_flat = not any(isinstance(item, dict | list) for item in items)
    if is_flat and len(str(value)) <= _LONGEST_ON_ONE_LINE:
        styled.fa.set_flow_style()
    return styled
