"""What bears on a point's figures, yet counts in no id. A point is stale once any of it differs."""

import os
import re
from collections.abc import Mapping

from infersweep.config.experiment import PointSettings
from infersweep.engines import ENGINES
from infersweep.model.records import Record
from infersweep.schedulers import LOCAL, SCHEDULERS
from infersweep.schedulers.scheduler import Scheduler
from infersweep.secrecy import redact

_TUNING_VARIABLE = re.compile(
    r"(VLLM|SGLANG|SGL|TRTLLM|TLLM|DYN|LLAMA_ARG|GGML|FLASHINFER|NCCL|RCCL|UCX|NIXL|PYTORCH)_\w+"
)
_HARMLESS_VARIABLE = re.compile(r".*(LOG|DEBUG|USAGE_STATS|_DIR$|_ROOT$|_VERSION$)")


def inherited_variables() -> dict[str, str]:
    """This process's variables that tune an engine or its libraries, without secrets."""
    found = {
        name: value
        for name, value in os.environ.items()
        if _TUNING_VARIABLE.fullmatch(name) and not _HARMLESS_VARIABLE.match(name)
    }
    return {name: value for name, value in found.items() if redact({name: value})[name] == value}


def conditions_of(
    settings: PointSettings, scheduler: Scheduler, inherited: Mapping[str, str]
) -> dict[str, str]:
    """`inherited` are the variables of the process that began the run."""
    server, conditions = settings.server, dict[str, str]()
    if gpus := settings.cluster.gpus_per_node:
        conditions["cluster.gpus_per_node"] = str(gpus)
    if scheduler.runs_steps and settings.slurm.setup:
        conditions["slurm.setup"] = redact("; ".join(settings.slurm.setup))
    is_passed = scheduler.passes_environment and server.runtime.kind != "docker"
    if is_passed and ENGINES[server.engine].starts_server:
        conditions |= {name: value for name, value in inherited.items() if name not in server.env}
    return conditions


def changed_conditions(
    record: Record, settings: PointSettings, inherited: Mapping[str, str]
) -> list[str]:
    """Where a record doesn't tell a condition, nothing is said of it."""
    stored = record.settings.get("load", {})
    names = [name for name in ("workers", "api_key_env") if name in stored]
    then = {f"load.{name}": stored[name] for name in names}
    now = {f"load.{name}": getattr(settings.load, name) for name in names}
    if (conditions := record.provenance.conditions) is not None:
        scheduler = SCHEDULERS.get(record.provenance.scheduler or "", LOCAL)
        then, now = then | conditions, now | conditions_of(settings, scheduler, inherited)
    return [
        f"{name} was {then.get(name) or 'not set'}, and is {now.get(name) or 'not set'} now"
        for name in sorted(then.keys() | now.keys() if then != now else ())
        if then.get(name) != now.get(name)
    ]
