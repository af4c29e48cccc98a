"""Turns the `LLMBenchmark` section of a machine-acceptance config.json into an experiment."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from infersweep.config.base import Count, Settings
from infersweep.config.document import YamlTable
from infersweep.config.mistakes import Mistakes, validate
from infersweep.errors import UsageError
from infersweep.tools.foreign.draft import Draft

_MODELS = "LLMBenchmark.models"
# The config names none of these: they are fixed in the script that reads it.
_RUNTIME = {"kind": "docker", "image": "rocm/vllm-dev:20241121-tuned", "gpus": "rocm"}
_SCRIPT = "/app/vllm/benchmarks/benchmark_throughput.py"
_ARGS = {
    "quantization": "fp8",
    "kv-cache-dtype": "fp8",
    "dtype": "half",
    "gpu-memory-utilization": 0.90,
    "distributed-executor-backend": "mp",
    "num-scheduler-steps": 10,
    "enable-chunked-prefill": "false",
    "max-seq-len-to-capture": 131072,
    "max-num-batched-tokens": 131072,
    "max-model-len": 8192,
}
_CROSSED = {
    "tp_sizes": "server.tensor_parallel",
    "max_num_seqs": "server.args.max-num-seqs",
    "num_requests": "load.requests",
}

Counts = Annotated[
    list[Count],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]


class _Switch(Settings):
    use_model: bool = False


class _Model(Settings):
    input_length: Counts
    output_length: Counts
    tp_sizes: Counts
    max_num_seqs: Counts
    num_requests: Counts

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.input_length) != len(self.output_length):
            raise ValueError(
                f"input_length has {len(self.input_length)} values and output_length has "
                f"{len(self.output_length)}; they are paired, so give as many of each"
            )
        return self


def is_container_job(table: YamlTable) -> bool:
    return "LLMBenchmark" in table


def convert_container_job(table: YamlTable, file: Path) -> Draft:
    draft = Draft(table, file)
    rows, mistakes = YamlTable(), Mistakes()
    models = _chosen_models(draft)
    for name, entry in models.items():
        origin = models.origins[name]
        try:
            model = validate(_Model, entry.only(_Model.model_fields), f"{origin}: {name}")
        except UsageError as error:
            mistakes.add(error)
            continue
        rows.put(name, _row(name, model), origin)
        if unused := entry.keys() - _Model.model_fields.keys() - {"use_model", "type"}:
            draft.notes.append(f"{name}: not used: {', '.join(sorted(unused))}.")
    mistakes.raise_any()
    draft.put("description", f"Offline FP8 throughput in AMD's vLLM image, from {file.name}")
    draft.put("hardware", "{hostname}")
    draft.put("server", {"engine": "vllm", "runtime": _RUNTIME, "args": _ARGS})
    draft.put("load", {"client": "offline", "script": _SCRIPT})
    draft.put("sweep.model", rows, _MODELS)
    draft.notes.append("The container is not privileged; server.runtime.privileged makes it so.")
    return draft


def _chosen_models(draft: Draft) -> YamlTable:
    models, where = draft.written(_MODELS), f"{draft.origin(_MODELS)}: {_MODELS}"
    if not isinstance(models, YamlTable) or not all(
        isinstance(m, YamlTable) for m in models.values()
    ):
        raise UsageError(f"{where}: expected a mapping from each model's name to its settings")
    amd = [name for name, entry in models.items() if entry.get("type") == "amd"]
    if not amd:
        raise UsageError(f'{where}: no model has "type": "amd", and only those can be converted')
    used = [
        name
        for name, entry in models.items()
        if validate(_Switch, entry.only(["use_model"]), draft.file).use_model
    ]
    if not (chosen := [name for name in used if name in amd]):
        raise UsageError(
            f'{where}: no model of type "amd" has "use_model": true; switch on one of '
            + ", ".join(amd)
        )
    if others := [name for name in used if name not in amd]:
        draft.notes.append(f'Left out, since their type is not "amd": {", ".join(others)}.')
    return models.only(chosen)


def _row(name: str, model: _Model) -> dict[str, Any]:
    row: dict[str, Any] = {"server.model": name if "/" in name else f"amd/{name}"}
    sweep: dict[str, Any] = {
        path: list(dict.fromkeys(getattr(model, key))) for key, path in _CROSSED.items()
    }
    pairs = dict.fromkeys(zip(model.input_length, model.output_length, strict=True))
    sweep["shape"] = [{"load.input_tokens": i, "load.output_tokens": o} for i, o in pairs]
    return row | {"sweep": sweep}
