"""What a worker does when replies come faster than it reads them."""

import os
import select
import socket
from contextlib import ExitStack, closing

from infersweep.load.builtin import backlog as backlog_module
from infersweep.load.builtin.backlog import Backlog
from infersweep.load.builtin.messages import Address, Payload, PhasePlan
from infersweep.load.builtin.pool import ConnectionPool
from infersweep.load.builtin.request import Request
from support.mock_server import sse, token


def test_the_wait_is_one_round_of_the_queue(monkeypatch):
    clock = [0]
    monkeypatch.setattr(backlog_module, "monotonic", lambda: clock[0])
    with select.epoll() as poller, ExitStack() as stack:
        backlog = Backlog(poller)
        stack.callback(os.close, backlog.marker)
        for _ in range(19):
            poller.register(always_ready := os.eventfd(1), select.EPOLLIN)
            stack.callback(os.close, always_ready)
        for clock[0] in range(1, 22):  # a pass takes a second, and a round five passes
            backlog.note_full_pass(backlog.marker in dict(poller.poll(0, 4)))
    assert (backlog.wait_s, backlog.read_until) == (5, 16)


def test_a_first_chunk_is_read_out_of_turn_and_still_counts_as_late():
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        poller = stack.enter_context(select.epoll())
        address = Address(socket.AF_INET, *listener.getsockname(), None)
        plan = PhasePlan([address], 600, streams=2, connections=0, duration_s=None)
        pool = stack.enter_context(closing(ConnectionPool(plan, poller, lambda _: None)))
        backlog = Backlog(poller)
        stack.callback(os.close, backlog.marker)

        def begun():
            pool.send(request := Request(Payload(1, None, b"", b"", "chat", True, 1, 9)))
            peer = stack.enter_context(listener.accept()[0])
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pool.read(poller.poll(60), backlog)  # it has opened
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + sse(token()))
            return request, peer

        streaming, peer = begun()
        pool.read(poller.poll(60), backlog)
        waiting, _ = begun()
        peer.sendall(sse(token()))
        while len(poller.poll(60)) < 2:
            pass
        backlog.wait_s = 900
        pool.read(pool.triage.urgent.poll(0), backlog)

    assert (streaming.reply.answer, waiting.reply.answer) == (b" a", b" a")
    assert (streaming.lag_s < 900, waiting.lag_s) == (True, 900)
