"""A worker process: one thread, whose loop sends requests and reads replies.

It runs until its channel to the client closes, so it never outlives the client.
"""

import gc
import math
import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress
from time import monotonic

from infersweep.load.clients.builtin import messages
from infersweep.load.clients.builtin.backlog import Backlog
from infersweep.load.clients.builtin.messages import Inbox, Message, framed
from infersweep.load.clients.builtin.phase import Phase

_TICK_S = 0.005  # waking this often shows when the process wasn't let run
_EVENTS_PER_PASS = 64  # then whatever fell due is sent
_RECORDS_PER_MESSAGE = 256


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._inbox = channel, Inbox(channel)
        self._poller = select.epoll()
        self._poller.register(channel, select.EPOLLIN)
        self._backlog = Backlog(self._poller)
        self._phase: Phase | None = None
        self._connecting = self._running = self._asked = False

    def serve(self) -> None:
        while True:
            self._receive()
            if self._phase and self._connecting:
                self._run(self._phase)

    def _run(self, phase: Phase) -> None:
        poll, pool, backlog = self._poller.poll, phase.pool, self._backlog
        channel, poller = self._channel.fileno(), [self._poller]
        backlog.clear(monotonic())
        while self._phase is phase:
            due = self._act(phase)
            began = monotonic()
            events = poll(0, _EVENTS_PER_PASS)
            if not events:
                wait_s = min(max(due - began, 0), _TICK_S)
                select.select(poller, (), (), wait_s)  # epoll's own time-out counts whole ms
                began = min(monotonic(), began + wait_s)
                backlog.clear(began)
                events = poll(0, _EVENTS_PER_PASS)
            pool.read(events, backlog)
            ready = dict(events)
            if len(events) < _EVENTS_PER_PASS:
                backlog.clear(began)
            else:
                backlog.note_full_pass(backlog.marker in ready)
                pool.read_first_chunks(backlog)
            if channel in ready:
                self._receive()

    def _act(self, phase: Phase) -> float:
        """Returns the time at which there is more to do."""
        if self._connecting and phase.connect():
            self._connecting = False
            self._send(messages.Ready())
        if not self._running:
            return math.inf
        due = phase.send_due()
        if phase.is_hungry and not self._asked:
            self._asked = True
            self._send(messages.Hungry())
        if done := phase.outcome():
            self._running = False
            self._send(done)
        return due

    def _receive(self) -> None:
        for message in self._inbox.receive():
            match message, self._phase:
                case messages.Plan() as plan, _:
                    gc.collect()
                    self._phase = Phase(plan, self._poller)
                case messages.Batch() as batch, Phase() as phase:
                    self._asked = False
                    phase.add(batch)
                case messages.Connect(), _:
                    self._connecting = True
                case messages.Start(at), Phase() as phase:
                    self._running = True
                    phase.start(at)
                case messages.Collect(), Phase() as phase:
                    self._hand_over(phase)

    def _hand_over(self, phase: Phase) -> None:
        self._phase = None
        phase.pool.close()
        while phase.records:
            self._send(messages.Records(phase.records[-_RECORDS_PER_MESSAGE:], last=False))
            del phase.records[-_RECORDS_PER_MESSAGE:]
        self._send(messages.Records([], last=True))

    def _send(self, message: Message) -> None:
        self._channel.sendall(framed(message))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client decides what Ctrl-C ends
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    gc.freeze()
    gc.disable()
    with suppress(EOFError, ConnectionError):
        Worker(socket.socket(fileno=sys.stdin.fileno())).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
