"""The program that stands between us and each process that we start, and outlives us to end it.

It runs as a script, on the standard library alone. Its stdin brings one JSON line of orders, and
later a line that means "stop"; the end of stdin means that the caller has died. On stdout it
answers with a line once the process has started, and with the exit status once all is gone.

It is a subreaper: whatever the process starts stays its descendant, however that detaches.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_HURRIED_GRACE_S = 1.0
_KEEPER_MARGIN_S = 20.0  # what a keeper on another node may need, on top of the grace
_LOG_PAUSE_S = 0.02  # a chatty server is read in batches
_PIPE_BYTES = 1 << 20


def parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def descendants(root: int) -> list[int]:
    children = defaultdict(list)
    for name in os.listdir("/proc"):  # noqa: PTH208 (pathlib would slow every start)
        if name.isdigit():
            children[parent_of(int(name))].append(int(name))
    found = children.pop(root, [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _kill_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            _send(descendants(os.getpid()), signal.SIGKILL)
            time.sleep(0.02)


def _answer(**message: Any) -> None:
    with suppress(OSError):
        os.write(1, json.dumps(message).encode() + b"\n")


class Log:
    """Copies a pipe to a file. Text that may be the start of a secret waits for the rest."""

    def __init__(self, path: str, secrets: list[str], redacted: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._secrets = sorted(map(os.fsencode, filter(None, secrets)), key=len, reverse=True)
        self._redacted = redacted.encode()
        self._held = b""
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        with suppress(OSError):
            fcntl.fcntl(self.source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def copy(self) -> int:
        try:
            fresh = os.read(self.source, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        text = self._held + fresh
        cut = self._settled_length(text)
        self._held = text[cut:]
        self._write(text[:cut])
        return len(fresh)

    def finish(self) -> None:
        while self.copy():
            pass
        self._write(self._held)

    def _settled_length(self, text: bytes) -> int:
        longest = len(self._secrets[0]) if self._secrets else 0
        for cut in range(max(0, len(text) - longest + 1), len(text)):
            tail = text[cut:]
            if any(secret.startswith(tail) and secret != tail for secret in self._secrets):
                break
        else:
            return len(text)
        for secret in self._secrets:  # never cut through a whole one
            start = text.find(secret, max(0, cut - len(secret) + 1))
            cut = min(cut, start) if start >= 0 else cut
        return cut

    def _write(self, text: bytes) -> None:
        for secret in self._secrets:
            text = text.replace(secret, self._redacted)
        with suppress(OSError):  # a full disk must not leave the process unguarded
            os.write(self._file, text)


class Guard:
    def __init__(self, orders: dict[str, Any], outer: int, tripwire: int) -> None:
        self._orders = orders
        self._outer = outer
        self._log = Log(orders["log"], orders["secrets"], orders["redacted"])
        self._status: int | None = None
        self._deadline: float | None = None
        self._signalled: set[int] = set()
        self._has_signalled_the_rest = False
        self._has_keeper = orders["keeper_orders"] is not None
        self._child = subprocess.Popen(
            orders["argv"],
            env=orders["environment"],
            stdin=subprocess.PIPE if self._has_keeper else subprocess.DEVNULL,
            stdout=self._log.sink,
            stderr=self._log.sink,
            bufsize=0,
            pass_fds=[tripwire],
            start_new_session=True,
            preexec_fn=self._pin if orders["cpus"] else None,
        )
        # Should both guardians be killed at once, the kernel kills the child's process group.
        fcntl.fcntl(tripwire, fcntl.F_SETOWN, -self._child.pid)
        fcntl.fcntl(tripwire, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)
        self._tell_keeper(orders["keeper_orders"] or "")

    def _pin(self) -> None:
        os.sched_setaffinity(0, self._orders["cpus"])

    def watch(self, signals: int) -> int:
        """Returns the exit status, once nothing is left."""
        listened, quiet_until = [0, signals], 0.0
        while self._reap() and (self._deadline is None or time.monotonic() < self._deadline):
            if self._status is not None:
                self._after_exit()
            paused = time.monotonic() < quiet_until
            sources = listened if paused else [*listened, self._log.source]
            ready = select.select(sources, [], [], _LOG_PAUSE_S if paused else 0.25)[0]
            if self._log.source in ready and self._log.copy() < 1 << 15:
                quiet_until = time.monotonic() + _LOG_PAUSE_S
            if signals in ready and set(os.read(signals, 4096)) - {signal.SIGCHLD}:
                self._hurry()
            if 0 in ready and os.read(0, 4096):
                self._stop(self._orders["grace_s"])
            elif 0 in ready or (0 in listened and self._is_abandoned()):
                listened.remove(0)
                self._hurry()
        _kill_descendants()
        self._log.finish()
        return -signal.SIGKILL if self._status is None else self._status

    def _is_abandoned(self) -> bool:
        """A fork of the caller can hold our stdin open after the caller's death."""
        return os.getppid() != self._outer or parent_of(self._outer) != self._orders["caller"]

    def _reap(self) -> bool:
        """True while anything is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child.pid:
                    self._status = self._child.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _after_exit(self) -> None:
        if self._deadline is None and not (self._orders["detaches"] and self._status == 0):
            self._hurry()
        if self._deadline is not None and not self._has_signalled_the_rest:
            self._has_signalled_the_rest = True
            _send(set(descendants(os.getpid())) - self._signalled, self._orders["signal"])

    def _hurry(self) -> None:
        if self._child.stdin:
            self._child.stdin.close()
        self._stop(min(self._orders["grace_s"], _HURRIED_GRACE_S))

    def _stop(self, grace_s: float) -> None:
        deadline = time.monotonic() + grace_s + (_KEEPER_MARGIN_S if self._has_keeper else 0)
        if self._deadline is not None:
            self._deadline = min(self._deadline, deadline)
            return
        self._deadline = deadline
        if self._has_keeper:
            self._tell_keeper("stop\n")
            return
        # The group first, as Ctrl-C does. A profiler's helpers outside it must outlast it.
        for pid in descendants(os.getpid()):
            with suppress(OSError):
                if os.getpgid(pid) == self._child.pid:
                    self._signalled.add(pid)
        _send(self._signalled, self._orders["signal"])

    def _tell_keeper(self, text: str) -> None:
        if self._child.stdin:
            with suppress(OSError, ValueError):
                self._child.stdin.write(os.fsencode(text))


def _become_subreaper() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "can't become a subreaper")


def _guard(orders: dict[str, Any], outer: int, tripwire: int) -> None:
    _become_subreaper()
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    try:
        guard = Guard(orders, outer, tripwire)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        _answer(error=str(error))
        return
    _answer(guardian=os.getpid())
    _answer(status=guard.watch(signals))


def main() -> None:
    # Handlers, unlike "ignore", are not inherited: the child starts with the default for each.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return
    # A router needs two descriptors for each stream, and the usual soft limit is 1024.
    with suppress(OSError, ValueError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    _become_subreaper()
    outer, (tripwire, _) = os.getpid(), os.pipe()
    # There are two of us, so that either ends everything if the other is killed.
    if inner := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: _send([inner], signal.SIGTERM))
        os.waitpid(inner, 0)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
    else:
        _guard(json.loads(line), outer, tripwire)
    os._exit(0)


if __name__ == "__main__":
    main()
