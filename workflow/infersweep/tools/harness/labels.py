"""Finds the keys of a result that say how it was run, beyond those that its reader knows."""

import re
from collections.abc import Collection
from typing import Any

from infersweep.config.passthrough import as_text, plain_name

# A figure, or what names one run. Either differs between repeats.
_NO_SETTING = re.compile(
    r"^(mean|median|std|avg|min|p\d[\d.]*|total|server|theoretical|spec_decode)_|tput|goodput"
    r"|_(ms|s|seconds|per_s|per_gpu|hit_rate|pct|j|joules|w|watts|url)$|^kv_offload_(bytes|time)"
    r"|(^|_)(date|time|timestamp|uuid|power|energy)(_|$)|^(run_|job_|_)|(^|_)id$"
)
_OF_THE_LOAD = re.compile(
    r"(random|dataset|sharegpt|sonnet|prefix-repetition|gsp|ramp-up|hf-(subset|split|output))-"
    r"|(temperature|top-[pk]|ignore-eos|num-warmups|input-len|output-len)$"
)
_SIZES = ("tensor", "pipeline", "data")


def other_settings(document: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """By our dotted paths. Without them, unlike runs would be pooled as repeats."""
    settings, is_override = {}, False
    for key, value in document.items():
        # `vllm bench sweep` writes its overrides after `run_number`, and they may be of any type.
        is_label = not isinstance(value, dict | list) and not _NO_SETTING.search(key)
        if (
            key not in known
            and value not in (None, "")
            and key[:1] != "_"
            and (is_label or is_override)
        ):
            settings[_path_of(key, value)] = (
                as_text(value) if isinstance(value, dict | list) else value
            )
        is_override |= key == "run_number"
    return settings


def _path_of(key: str, value: Any) -> str:
    name = plain_name(key).replace(".", "-")
    for size in _SIZES:
        if name == f"{size}-parallel-size" and type(value) is int and value > 0:
            return f"server.{size}_parallel"
    return f"{'load' if _OF_THE_LOAD.match(name) else 'server'}.args.{name}"
