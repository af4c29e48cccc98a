"""Notices a server that has stopped answering. It sends nothing while replies keep coming."""

import http.client
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from infersweep.launch.connections import connections_to
from infersweep.launch.pace import Pace
from infersweep.launch.process import Checkpoint
from infersweep.launch.serving import RunningServer

SERVER_HUNG = "server_hung"
LEAST_SILENCE_S = 5.0
# Some engines compile kernels while they serve, and a wrong verdict would cost another start.
_SHARE_OF_START = 0.25
_LOOK_EVERY_S, _LOOK_CPU_SHARE = 0.05, 0.005
_PROBE_TIMEOUT_S = 86_400  # the wait for it is cut short elsewhere
_LONGEST_STEP_S = 2.0  # beyond it, this process stood still too, as in a suspended job


class HangWatch:
    """One serves a whole launch, so that each point knows the pace of those before it."""

    def __init__(self, server: RunningServer, say: Callable[[str], None]) -> None:
        self.server, self.say = server, say
        self.pace = Pace(server.probe_s)
        url = urlsplit(server.endpoint.url)
        self.host, self.port = url.hostname, url.port or (443 if url.scheme == "https" else 80)
        self.addresses: set[str] = set()
        self.works = server.probed_api is not None
        self.looked_at = self.next_look = 0.0
        self.answered: threading.Event | None = None  # while a probe is out
        self.probed_after_s = 0.0
        self.least_s = 0.0

    def checkpoint(
        self, output_tokens: int, streams: bool, most_s: float, fixed_s: float | None
    ) -> Checkpoint:
        """For one load. `fixed_s` replaces the silence that the server's pace allows."""
        self.pace.begin_load()
        self.looked_at, self.answered = time.monotonic(), None
        self.least_s = fixed_s or max(LEAST_SILENCE_S, _SHARE_OF_START * self.server.start_s)

        def check() -> None:
            if not self.works or fixed_s == 0 or time.monotonic() < self.next_look:
                return
            self._look()
            if self.pace.silent_s < self.least_s:
                self.answered = None
            elif self.answered:
                self._await_probe(self.answered)
            elif fixed_s or self.pace.silent_s > min(
                most_s, self.pace.allowed_silence_s(output_tokens, streams)
            ):
                self._send_probe()

        return check

    def _look(self) -> None:
        now, cpu_s = time.monotonic(), time.thread_time()
        try:
            self.addresses = self.addresses or {
                str(entry[4][0]) for entry in socket.getaddrinfo(self.host, self.port)
            }
            connections = connections_to(self.addresses, self.port)
        except OSError as error:
            self.works = False
            self.say(f"A hang can't be noticed here ({error}); set control.point_timeout_s")
            return
        planned_s = max(0, self.next_look - self.looked_at)
        self.pace.note(connections, min(now - self.looked_at, planned_s + _LONGEST_STEP_S))
        self.looked_at = now
        self.next_look = now + max(_LOOK_EVERY_S, (time.thread_time() - cpu_s) / _LOOK_CPU_SHARE)

    def _send_probe(self) -> None:
        answered = self.answered = threading.Event()
        self.probed_after_s = self.pace.silent_s

        def probe() -> None:
            with suppress(OSError, http.client.HTTPException):
                self.server.probe(_PROBE_TIMEOUT_S)
                answered.set()

        threading.Thread(target=probe, daemon=True).start()

    def _await_probe(self, answered: threading.Event) -> None:
        silent_s = self.pace.silent_s
        if answered.is_set():  # the load is idle, or a request is stuck; so ask ever more seldom
            self.least_s, self.answered = 2 * silent_s, None
        elif silent_s < self.probed_after_s:
            self.answered = None
        elif silent_s - self.probed_after_s > max(self.least_s, self.pace.longest_silence_s):
            raise self.server.failure(
                SERVER_HUNG,
                f"the server hung: it sent nothing for {silent_s:.0f} s, where its longest pause "
                f"had been {self.pace.longest_silence_s:.2g} s, and answered no probe (if such a "
                "pause is in order, set control.hang_timeout_s)",
            )
