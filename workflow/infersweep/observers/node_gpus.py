"""Reads all the GPUs of one node: this one directly, another through a Slurm step."""

import atexit
import json
import os
import select
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import psutil

from infersweep.observers.cards import CardState, all_cards, visible_cards
from infersweep.observers.gpu_processes import GpuProcess, GpuProcessReader, Ours, age_s
from infersweep.schedulers.srun import once_on_each, srun_environment

_ANSWER_TIMEOUT_S = 25


@dataclass(frozen=True)
class Gpu:
    index: int  # as its maker's tools number it
    position: int | None  # among those that the job was given
    state: CardState
    processes: list[GpuProcess] | None


class ThisNode:
    def __init__(self, find_ours: Callable[[], Ours], job_age_s: float) -> None:
        self._processes = GpuProcessReader(find_ours, job_age_s)

    def read(self) -> list[Gpu]:
        given = visible_cards(os.environ) or []
        gpus = []
        for card in all_cards():
            state, position = card.read(), given.index(card) if card in given else None
            gpus.append(Gpu(card.index, position, state, self._processes.of(state.pids)))
        return gpus


class OtherNode:
    def __init__(self, job: str, node: str) -> None:
        program = f"from {__name__} import serve; serve()"
        self._argv = [*once_on_each(job, [node]), sys.executable, "-c", program]
        self._lock = threading.Lock()
        self._step: subprocess.Popen[bytes] | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._failure: str | None = None
        atexit.register(self.close)

    def read(self) -> list[Gpu]:
        with self._lock:
            if self._failure:  # starting it again would delay every point
                raise OSError(self._failure)
            try:
                return [_from_json(gpu) for gpu in json.loads(self._ask())]
            except (OSError, ValueError) as error:
                self.close()
                self._errors.seek(0)
                said = self._errors.read().decode(errors="replace").strip()[-300:]
                self._failure = f"its Slurm step failed: {' '.join(said.split()) or error}"
                raise OSError(self._failure) from None

    def close(self) -> None:
        step, self._step = self._step, None
        if step:
            with suppress(subprocess.TimeoutExpired):
                step.communicate(timeout=3)
            step.terminate()

    def _ask(self) -> bytes:
        if not self._step:
            self._step = subprocess.Popen(
                self._argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                env=srun_environment(),
                start_new_session=True,
            )
        assert self._step.stdin and self._step.stdout
        self._step.stdin.write(b"%f\n" % age_s(psutil.Process()))
        waiter, answer = select.poll(), b""
        waiter.register(self._step.stdout, select.POLLIN)
        while not answer.endswith(b"]\n"):
            ready = waiter.poll(_ANSWER_TIMEOUT_S * 1000)
            if not ready or not (more := self._step.stdout.read(1 << 16)):
                raise OSError("it gave no answer")
            answer += more
        return answer.splitlines()[-1]  # a site's task prolog may print first


@cache
def other_node(job: str, node: str) -> OtherNode:
    """A step takes a second to start, so one serves all the points of a job."""
    return OtherNode(job, node)


def _from_json(fields: dict[str, Any]) -> Gpu:
    processes = fields["processes"] and [GpuProcess(**each) for each in fields["processes"]]
    return Gpu(fields["index"], fields["position"], CardState(**fields["state"]), processes)


def serve() -> None:
    """The step: a reading for each line of input. It ends with the input, and so with the job."""
    node = None
    for job_age_s in sys.stdin:
        node = node or ThisNode(dict, float(job_age_s))
        print(json.dumps([asdict(gpu) for gpu in node.read()]), flush=True)
