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

from msgspec.structs import replace

from infersweep.load.builtin import messages
from infersweep.load.builtin.backlog import Backlog
from infersweep.load.builtin.messages import Inbox, Message, framed
from infersweep.load.builtin.phase import Phase
from infersweep.load.builtin.pool import ConnectionPool
from infersweep.load.clocks import ClockWatch

_TICK_S = 0.005  # waking this often shows when the process wasn't let run
_EVENTS_PER_PASS = 64  # then whatever fell due is sent
_ENDS_PER_PASS = 16
_MOST_PASSES_PUT_OFF = 16  # a reply that ends before its limit shows only in the bulk
_REVIEW_EVERY_S = 0.05
_RECORDS_PER_MESSAGE = 256


class LoadWorker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._inbox = channel, Inbox(channel)
        self._poller = select.epoll()
        self._poller.register(channel, select.EPOLLIN)
        self._backlog = Backlog(self._poller)
        self._phase: Phase | None = None
        self._clocks = ClockWatch()
        self._connecting = self._running = self._asked = False

    def serve(self) -> None:
        while True:
            self._receive()
            if self._phase and self._connecting:
                self._run(self._phase)

    def _run(self, phase: Phase) -> None:
        poll, pool, backlog = self._poller.poll, phase.pool, self._backlog
        channel, poller = self._channel.fileno(), [self._poller]
        triage, next_review, put_off = pool.triage, 0.0, 0
        triage.urgent.register(channel, select.EPOLLIN)
        backlog.clear(monotonic())
        while self._phase is phase:
            due = self._act(phase)
            began = monotonic()
            if began > next_review and self._running:
                next_review = began + _REVIEW_EVERY_S
                self._clocks.look()
                pool.review(began, backlog)
            if triage.in_bulk and self._running:
                pool.read(ending := triage.ending(began, _ENDS_PER_PASS), backlog)
                if ending:
                    due = began
                if due <= began and put_off < _MOST_PASSES_PUT_OFF:
                    put_off += 1
                    self._read_out_of_turn(pool)
                    continue
                put_off = 0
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
                if channel in ready:
                    self._receive()
            else:
                backlog.note_full_pass(backlog.marker in ready)
                self._read_out_of_turn(pool)

    def _read_out_of_turn(self, pool: ConnectionPool) -> None:
        """A chunk that lay unread until the next came would get that one's stamp."""
        pool.read(events := pool.triage.urgent.poll(0), self._backlog)
        if self._channel.fileno() in dict(events):
            self._receive()

    def _act(self, phase: Phase) -> float:
        """Returns the time at which there is more to do."""
        if self._connecting and phase.connect():
            self._connecting = False
            self._send(messages.Ready())
        if not self._running:
            return math.inf
        due = phase.send_due()
        if phase.is_low_on_stock and not self._asked:
            self._asked = True
            self._send(messages.LowStock())
        if glimpsed := phase.take_glimpsed():
            self._send(messages.SampleBatch(glimpsed, last=False))
        if done := phase.outcome():
            self._running = False
            self._send(self._with_facts(done, phase.pool))
        return due

    def _with_facts(self, done: messages.Done, pool: ConnectionPool) -> messages.Done:
        self._clocks.look()
        return replace(
            done,
            in_bulk=pool.triage.in_bulk,
            sent_to=pool.sent_to,
            retry_wait_s=pool.retry_wait_s,
            suspended_s=self._clocks.suspended_s,
            clock_step_s=self._clocks.clock_step_s,
        )

    def _receive(self) -> None:
        for message in self._inbox.receive():
            match message, self._phase:
                case messages.PhasePlan() as plan, _:
                    gc.collect()
                    self._phase = Phase(plan, self._poller)
                case messages.Batch() as batch, Phase() as phase:
                    self._asked = False
                    phase.add(batch)
                case messages.Connect(), _:
                    self._connecting = True
                case messages.Start(at), Phase() as phase:
                    self._running, self._clocks = True, ClockWatch()
                    phase.start(at)
                case messages.Stop(), Phase() as phase:
                    phase.stop()
                case messages.Collect(), Phase() as phase:
                    self._hand_over(phase)

    def _hand_over(self, phase: Phase) -> None:
        self._phase = None
        phase.pool.close()
        while phase.records:
            self._send(messages.SampleBatch(phase.records[-_RECORDS_PER_MESSAGE:], last=False))
            del phase.records[-_RECORDS_PER_MESSAGE:]
        self._send(messages.SampleBatch([], last=True))

    def _send(self, message: Message) -> None:
        self._channel.sendall(framed(message))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client decides what Ctrl-C ends
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    gc.freeze()
    gc.disable()
    with suppress(EOFError, ConnectionError):
        LoadWorker(socket.socket(fileno=sys.stdin.fileno())).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
