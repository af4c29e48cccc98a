"""How to call keeper.sh, which guards a process in a container or a Slurm step."""

import re
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.errors import MeasurementError
from infersweep.launch.process import Process
from infersweep.launch.process_table import KEEPER_TAGS
from infersweep.runtimes.devices import kernel_cpu_list
from infersweep.runtimes.guarded import Invocation
from infersweep.runtimes.runner import Overrides

KEEPER = Path(__file__).with_name("keeper.sh")


def new_tag(process: Process) -> str:
    tag = f"{re.sub(r'[^A-Za-z0-9_-]', '-', process.name)}-{secrets.token_hex(6)}"
    KEEPER_TAGS.add(tag)
    return tag


def argv(process: Process, tag: str | None) -> tuple[str, ...]:
    """A dry run has no tag."""
    return ("sh", str(KEEPER), tag or process.name, *process.argv)


def in_image(command: Invocation) -> Invocation:
    """The keeper first takes on what the image gives bash, as NVIDIA's give their library paths."""
    assert command.keeper_orders
    header, _, setup = command.keeper_orders.partition("\n")
    count, _, rest = header.partition(" ")
    return replace(command, keeper_orders=f"{int(count) + 1} {rest}\nread_bash_env\n{setup}")


def orders(process: Process, changes: Overrides, more: Sequence[str] = ()) -> str:
    """The start of the keeper's stdin. That way no value is in any argument list or file."""
    lines = [f"k_cpus={shlex.quote(kernel_cpu_list(process))}"]
    for name, value in changes.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise MeasurementError(
                "start_failed",
                f"{process.name}: the variable {name!r} can't be set in a container or a Slurm"
                " step. Use letters, digits and underscores only.",
            )
        lines.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    setup = "\n".join([*lines, *more]) + "\n"
    count, stop_signal = setup.count("\n"), process.stop_signal.name.removeprefix("SIG")
    detaches = "yes" if process.detaches else "no"
    return f"{count} {stop_signal} {process.stop_grace_s:.2f} {detaches}\n{setup}"
