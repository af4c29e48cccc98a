"""The job of `doctor --submit`: checks its machines as a block would use them."""

import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from infersweep.config.experiment import PointSettings
from infersweep.disk import cache_folder
from infersweep.engines import ENGINES
from infersweep.errors import MeasurementError
from infersweep.launch.causes import log_tail
from infersweep.launch.process import Allocation, Process, Session, Slot
from infersweep.measure.blocks import Block
from infersweep.measure.describing import visible_paths
from infersweep.measure.node_check import ANSWER
from infersweep.measure.outcomes import Outcomes
from infersweep.runtimes import open_session
from infersweep.store.locks import WORK_FOLDER

CACHE_MARK = "checkup"  # a file in the cache folder, which the driver has made
_STEP_LIMIT_S = 300  # a container's first start unpacks its image
# $1 is a file that the step must see, and $2 a program that it must have.
_LOOK_AROUND = """
[ -e "$1" ] || echo check:unseen
[ -z "$2" ] || command -v "$2" >/dev/null || echo check:no-program
if cards=$(nvidia-smi -L 2>/dev/null); then echo "check:cards=$(echo "$cards" | grep -c '^GPU ')"
elif cards=$(amd-smi list 2>/dev/null); then echo "check:cards=$(echo "$cards" | grep -c '^GPU:')"
elif command -v nvidia-smi >/dev/null; then echo check:cards=0; fi
echo "check:cpus=$(env -u OMP_NUM_THREADS nproc)"
"""


class Check(NamedTuple):
    subject: str
    outcome: Literal["ok", "lacking", "unknown"]
    text: str  # for a lack, with its remedy


def check_up(block: Block, outcomes: Outcomes) -> None:
    folder = outcomes.folder.launch(outcomes.spec.id)
    folder.mkdir(parents=True, exist_ok=True)
    for check in _checks(block, outcomes, folder):
        outcomes.events.tell("checked", **check._asdict())


def _checks(block: Block, outcomes: Outcomes, folder: Path) -> Iterator[Check]:
    allocation, scheduler = outcomes.recorder.allocation, outcomes.spec.scheduler
    names = ", ".join(node.name for node in allocation.nodes)
    yield Check("job", "ok", f"{allocation.job or 'it'} ran on {names}")
    if scheduler.setup(block):
        yield Check("set-up", "ok", "its lines ran")
    question = {
        "folder": str(folder),
        "lock": str(outcomes.spec.results / WORK_FOLDER / "lock"),
        "cache": str(cache_folder() / CACHE_MARK),
        "addresses": " ".join(node.address for node in allocation.nodes),
    }
    argv = (sys.executable, "-m", "infersweep.measure.node_check", json.dumps(question))
    try:
        yield from _of_nodes(scheduler.on_each_node(allocation, argv), allocation)
    except MeasurementError as error:
        remedy = f"Every node must see infersweep's environment, {sys.prefix}"
        yield Check("shared folder", "lacking", f"{str(error).rstrip('.')}. {remedy}")
    for number, launch in enumerate(block.launches):
        settings = launch[0].settings
        if not ENGINES[settings.server.engine].starts_server:
            continue
        try:
            with open_session(
                settings.server.runtime,
                allocation,
                visible=visible_paths(settings, outcomes.folder.path),
                secrets=outcomes.recorder.secrets,
            ) as session:
                for node in range(len(allocation.nodes) if scheduler.runs_steps else 1):
                    log = folder / f"{number}-{node}.log"
                    yield from _of_step(session, settings, block, allocation, node, log)
        except MeasurementError as error:
            yield Check("runtime", "lacking", f"{error}\n{error.log_tail or ''}".strip())


def _of_nodes(printed: str, allocation: Allocation) -> Iterator[Check]:
    lines = [line for line in printed.splitlines() if line.startswith(ANSWER)]
    answers = [json.loads(line.removeprefix(ANSWER)) for line in lines]
    lacks: dict[str, list[str]] = {"shared folder": [], "locks": [], "network": []}
    for answer in answers:
        node = answer["node"]
        if why := answer["unwritable"]:
            lacks["shared folder"].append(
                f"{node} can't write to the results folder ({why}); put it on a file system that "
                "the nodes share and may write to"
            )
        if not answer["sees_cache"]:
            lacks["shared folder"].append(
                f"{node} doesn't see the cache {cache_folder()}; set INFERSWEEP_CACHE to a folder "
                "that the nodes share"
            )
        if why := answer["unlocked"]:
            lacks["locks"].append(
                f"the results folder's lock doesn't hold on {node}: {why}. Start all runs on one "
                "folder from the same machine, or have it mounted with `flock` (Lustre) or without "
                "`nolock` (NFS)"
            )
        lacks["network"] += [
            f"{node} can't reach {address} ({why}); set cluster.subnet to a network on which the "
            "nodes may call each other's ports"
            for address, why in answer["unreached"].items()
        ]
    if len(answers) != len(allocation.nodes):
        yield Check("shared folder", "unknown", f"only {len(answers)} of the nodes answered")
        return
    sound = {
        "shared folder": "each node writes to the results folder, and sees the cache",
        "locks": "this machine's lock holds on each node",
        "network": " and ".join(node.address for node in allocation.nodes) + " reach each other",
    }
    if len(answers) == 1 or any(answer["unwritable"] for answer in answers):
        del sound["network"]
    for subject, text in sound.items():
        yield from [Check(subject, "lacking", lack) for lack in lacks[subject]] or [
            Check(subject, "ok", text)
        ]


def _of_step(
    session: Session,
    settings: PointSettings,
    block: Block,
    allocation: Allocation,
    node: int,
    log: Path,
) -> Iterator[Check]:
    server, name, needs = settings.server, allocation.nodes[node].name, block.needs
    gpus, kind = needs.gpus_per_node, server.runtime.kind
    program = "" if settings.load.script else ENGINES[server.engine].program or ""
    process = Process(
        "check",
        ("sh", "-c", _LOOK_AROUND, "check", str(log.parent), program),
        server.env,
        slots=(Slot(node, None if needs.takes_gpus_from_ray or not gpus else tuple(range(gpus))),),
        stop_grace_s=0,
    )
    handle, deadline = session.start(process, log), time.monotonic() + _STEP_LIMIT_S
    while handle.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
    handle.stop()
    seen = dict(re.findall(r"check:([\w-]+)=?(\d*)", log.read_text(errors="replace")))
    if "cpus" not in seen:
        remedy = "check server.runtime, and what the job asks for in `infersweep run --dry-run`"
        yield Check(
            "runtime", "lacking", f"{kind} runs nothing on {name}; {remedy}\n{log_tail(log)}"
        )
        return
    if "unseen" in seen:
        lack = f"{kind} on {name} doesn't see the results folder; add it to server.runtime.mounts"
        yield Check("runtime", "lacking", lack)
    elif "no-program" in seen:
        lack = f"{kind} on {name} has no `{program}`; correct server.runtime, or slurm.setup"
        yield Check("runtime", "lacking", lack)
    else:
        has = f", and has `{program}`" * bool(program)
        yield Check("runtime", "ok", f"{kind} runs on {name}, with {seen['cpus']} CPUs{has}")
    if not gpus:
        return
    if "cards" not in seen:
        yield Check("GPUs", "unknown", f"a step on {name} has no nvidia-smi or amd-smi to ask")
    elif (cards := int(seen["cards"])) < gpus:
        remedy = (
            "check the driver there, and that the job asks for its GPUs (slurm.gres); on a shared "
            "node, try `slurm.exclusive: true`; for a container, check server.runtime.gpus"
        )
        yield Check("GPUs", "lacking", f"a step on {name} sees {cards} of {gpus} GPUs; {remedy}")
    else:
        yield Check("GPUs", "ok", f"a step on {name} needs {gpus}, and sees {cards}")
