"""A handle on a process that runs under a guardian."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.errors import MeasurementError
from infersweep.launch import process_table
from infersweep.launch.process import Process
from infersweep.secrecy import REDACTED, scrub

_GUARDIAN = Path(__file__).with_name("guardian.py")
_START_TIMEOUT_S = 120
_KILL_TIMEOUT_S = 180  # a process that frees much GPU memory can be slow to die


@dataclass(frozen=True)
class Invocation:
    argv: tuple[str, ...]
    environment: Mapping[str, str]  # the whole of it
    overrides: Mapping[str, str | None] = field(default_factory=dict)  # as they are recorded
    shown: tuple[str, ...] | None = None  # recorded in place of `argv`
    cpus: tuple[int, ...] = ()
    # Set when `argv` only relays, and the process itself runs elsewhere, under keeper.sh.
    keeper_tag: str | None = None
    keeper_orders: str | None = None


class GuardedProcess:
    def __init__(
        self,
        process: Process,
        command: Invocation,
        log: Path,
        secrets: frozenset[str],
        keep_open: Sequence[int],
    ) -> None:
        self.process = process
        self.log = log
        self.argv = command.shown or command.argv
        self.env = command.overrides
        self._tag = command.keeper_tag
        self._heard = b""
        self._is_gone = False
        self._lock = threading.Lock()  # observers poll from their own threads
        orders = {
            "argv": command.argv,
            "environment": dict(command.environment),
            "cpus": command.cpus,
            "keeper_orders": command.keeper_orders,
            "detaches": process.detaches,
            "signal": int(process.stop_signal),
            "grace_s": process.stop_grace_s,
            "log": str(log.absolute()),
            "secrets": list(secrets),
            "redacted": REDACTED,
            "caller": os.getpid(),
        }
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_GUARDIAN)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            pass_fds=keep_open,
            start_new_session=True,
        )
        try:
            self._tell(json.dumps(orders))
            self._listen(_START_TIMEOUT_S, for_start=True)
            if self._answer("guardian") is None:
                self._listen(1)
                why = self._answer("error") or self._heard.decode(errors="replace") or "no answer"
                message = f"{process.name} could not be started: {why}"
                raise MeasurementError("start_failed", scrub(message, secrets))
        except BaseException:
            self._hang_up()
            raise

    def poll(self) -> int | None:
        self._listen(0)
        if not self._is_gone:
            return None
        status = self._answer("status")
        return -signal.SIGKILL if status is None else int(status)

    def wait(self, timeout_s: float) -> int | None:
        self._listen(timeout_s)
        return self.poll()

    def pids(self) -> list[int]:
        if self.poll() is not None:
            return []
        if self._tag:
            return process_table.under_keepers({self._tag})
        return process_table.under_guardian(self._answer("guardian"))

    def ask_to_stop(self) -> None:
        self._tell("stop")

    def stop(self) -> None:
        self.ask_to_stop()
        try:
            self._listen(self.process.stop_grace_s + _KILL_TIMEOUT_S)
        finally:
            self._hang_up()  # after a second Ctrl-C, this cuts the grace short
        if not self._is_gone:
            raise MeasurementError(
                "not_stopped",
                f"{self.process.name} has processes that SIGKILL does not end: {self.pids()}."
                " They may be stuck in a driver, or belong to another user.",
            )

    def _tell(self, line: str) -> None:
        assert self._guardian.stdin
        unsent = line.encode() + b"\n"
        with suppress(OSError, ValueError):  # it has ended already
            while unsent:
                unsent = unsent[self._guardian.stdin.write(unsent) :]

    def _hang_up(self) -> None:
        assert self._guardian.stdin
        self._guardian.stdin.close()

    def _listen(self, timeout_s: float, *, for_start: bool = False) -> None:
        """The answers end when both guardians have ended, and so has everything else."""
        answers, deadline = self._guardian.stdout, time.monotonic() + timeout_s
        assert answers
        while not (for_start and b"\n" in self._heard):
            with self._lock:
                if self._is_gone:
                    return
                waiter = select.poll()
                waiter.register(answers, select.POLLIN)
                if waiter.poll(0):
                    self._heard += (fresh := answers.read(4096))
                    if not fresh:
                        self._guardian.wait()
                        self._hang_up()
                        answers.close()
                        self._is_gone = True
                    continue
            if (left_s := deadline - time.monotonic()) <= 0:
                return
            waiter.poll(min(left_s, 0.2) * 1000)

    def _answer(self, key: str) -> Any:
        for line in self._heard.splitlines():
            with suppress(ValueError, KeyError, TypeError):
                return json.loads(line)[key]
        return None
