"""The worker processes of a launch: starts them, deals them their requests, gathers the samples."""

import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from msgspec.structs import replace

from infersweep.errors import MeasurementError
from infersweep.launch.process import Checkpoint
from infersweep.load.clients.builtin import messages
from infersweep.load.clients.builtin.feed import Feed
from infersweep.load.clients.builtin.messages import Inbox, Message, Plan, Record, Script, framed

_WAIT_S = 0.1
_HEAD_START_S = 0.002  # for each worker to hear of the start


@dataclass
class Outcome:
    records: list[Record] = field(default_factory=list)
    reports: list[messages.Done] = field(default_factory=list)


class _Member:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
            )
        self.channel.settimeout(_WAIT_S)
        self.inbox = Inbox(self.channel)

    def send(self, message: Message, checkpoint: Checkpoint) -> None:
        unsent = memoryview(framed(message))
        while unsent:
            try:
                unsent = unsent[self.channel.send(unsent) :]
            except TimeoutError:
                checkpoint()
            except ConnectionError:
                raise self.crash() from None

    def crash(self) -> MeasurementError:
        self.process.kill()
        status = self.process.wait()
        self._log.seek(0)
        tail = self._log.read()[-4000:].decode(errors="replace")
        return MeasurementError("client_crashed", f"a load worker ended with status {status}", tail)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.channel.close()
        self._log.close()


class Crew:
    def __init__(self) -> None:
        self._members: list[_Member] = []
        self._working: list[_Member] = []

    def muster(self, count: int, cpus: set[int] | None) -> None:
        self._members += [_Member() for _ in range(count - len(self._members))]
        self._working = self._members[:count]
        for member in self._working:
            try:
                os.sched_setaffinity(member.process.pid, cpus or os.sched_getaffinity(0))
                granted = os.sched_getaffinity(member.process.pid)
            except OSError:
                granted = set()
            if cpus and granted != cpus:
                raise MeasurementError(
                    "cpus",
                    f"load.cpus names CPUs that can't be used here: {sorted(cpus - granted)}",
                )

    def run(
        self,
        plan: Plan,
        feed: Feed,
        window: Callable[[], AbstractContextManager[object]],
        checkpoint: Checkpoint,
    ) -> Outcome:
        """After an error the workers are in no known state, and the crew must be dismissed."""
        members, outcome = self._working[: plan.streams], Outcome()
        for place, member in enumerate(members):
            streams = plan.streams and len(range(place, plan.streams, len(members)))
            connections = len(range(place, plan.connections, len(members)))
            member.send(replace(plan, streams=streams, connections=connections), checkpoint)

        def deal(scripts: list[Script], last: bool) -> None:
            hands: list[list[Script]] = [[] for _ in members]
            for script in scripts:
                stream = script.index % plan.streams if plan.streams else script.index
                hands[stream % len(members)].append(script)
            for member, hand in zip(members, hands, strict=True):
                member.send(messages.Batch(hand, last), checkpoint)

        def tell(message: Message) -> Iterator[Message]:
            for member in members:
                member.send(message, checkpoint)
            return _answers(members, checkpoint)

        while feed.has_stock:
            deal(*feed.take())
        for _ in tell(messages.Connect()):
            pass
        with window():
            for answer in tell(messages.Start(time.monotonic() + _HEAD_START_S * len(members))):
                if isinstance(answer, messages.Done):
                    outcome.reports.append(answer)
                else:
                    deal(*feed.take())
        for answer in tell(messages.Collect()):
            if isinstance(answer, messages.Records):
                outcome.records += answer.records
        return outcome

    def dismiss(self) -> None:
        while self._members:
            self._members.pop().end()


def _answers(members: list[_Member], checkpoint: Checkpoint) -> Iterator[Message]:
    """What the members say, until each has said its last for this step."""
    with selectors.DefaultSelector() as waiting:
        for member in members:
            waiting.register(member.channel, selectors.EVENT_READ, member)
        checked = 0.0
        while waiting.get_map():
            if time.monotonic() - checked > _WAIT_S / 2:
                checkpoint()
                checked = time.monotonic()
            for key, _ in waiting.select(_WAIT_S):
                try:
                    heard = list(key.data.inbox.receive())
                except EOFError:
                    raise key.data.crash() from None
                for message in heard:
                    if not isinstance(message, messages.Hungry) and getattr(message, "last", True):
                        waiting.unregister(key.fileobj)
                    yield message
