"""The hardware that this process runs on, for a point's provenance."""

import os
import platform
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.observers.cards import all_cards, visible_cards


@dataclass(frozen=True)
class Machine:
    gpus: list[str] | None  # the models, each once; None where no GPU can be read
    gpu_driver: str | None
    cpu: str | None
    hostname: str


@cache
def describe_machine() -> Machine:
    cards = visible_cards(os.environ)
    if cards is None:  # such as a MIG slice, which is named apart from its card
        cards = list(all_cards())
    cpuinfo = ""
    with suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text(errors="replace")
    return Machine(
        gpus=sorted({card.model for card in cards}) or None,
        gpu_driver=cards[0].driver if cards else None,
        cpu=cpu_model(cpuinfo) or platform.machine() or None,
        hostname=socket.gethostname(),
    )


def cpu_model(cpuinfo: str) -> str | None:
    first_cpu = cpuinfo.strip().partition("\n\n")[0]
    pairs = (line.partition(":") for line in first_cpu.splitlines())
    fields = {name.strip(): " ".join(value.split()) for name, _, value in pairs}
    if "CPU part" in fields and "model name" not in fields:  # Arm gives numbers only
        return f"Arm, implementer {fields.get('CPU implementer')}, part {fields['CPU part']}"
    return fields.get("model name") or fields.get("cpu")
