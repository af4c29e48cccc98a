"""The worker processes of a launch: starts them, deals them their requests, gathers the samples."""

import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from msgspec.structs import replace

from infersweep.errors import MeasurementError
from infersweep.launch.process import Checkpoint
from infersweep.load.builtin import messages
from infersweep.load.builtin.feed import Feed
from infersweep.load.builtin.messages import Inbox, Message, Payload, PhasePlan, SampleRow, framed
from infersweep.load.builtin.triage import is_sampled
from infersweep.model.settings import WorkloadFacts

_WAIT_S = 0.1
_HEAD_START_S = 0.002  # for each worker to hear of the start


class _WorkerProcess:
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


class WorkerGroup:
    def __init__(self) -> None:
        self._workers: list[_WorkerProcess] = []
        self._working: list[_WorkerProcess] = []

    def start(self, count: int, cpus: set[int] | None) -> None:
        self._workers += [_WorkerProcess() for _ in range(count - len(self._workers))]
        self._working = self._workers[:count]
        for worker in self._working:
            try:
                os.sched_setaffinity(worker.process.pid, cpus or os.sched_getaffinity(0))
                granted = os.sched_getaffinity(worker.process.pid)
            except OSError:
                granted = set()
            if cpus and granted != cpus:
                raise MeasurementError(
                    "cpus",
                    f"load.cpus names CPUs that can't be used here: {sorted(cpus - granted)}",
                )

    def run(
        self,
        plan: PhasePlan,
        feed: Feed,
        window: Callable[[], AbstractContextManager[object]],
        checkpoint: Checkpoint,
        say_stop: Callable[[list[SampleRow]], bool] = lambda _: False,
    ) -> tuple[list[SampleRow], list[messages.Done]]:
        """After an error the workers are in no known state, and the group must be stopped."""
        workers, records, reports = self._working[: plan.streams], [], []
        for place, worker in enumerate(workers):
            streams = plan.streams and len(range(place, plan.streams, len(workers)))
            connections = len(range(place, plan.connections, len(workers)))
            turn = place % len(plan.addresses)
            share = replace(
                plan,
                addresses=plan.addresses[turn:] + plan.addresses[:turn],
                streams=streams,
                connections=connections and max(connections, len(plan.addresses)),
            )
            worker.send(share, checkpoint)

        def deal(payloads: list[Payload], last: bool) -> None:
            shares: list[list[Payload]] = [[] for _ in workers]
            for payload in payloads:
                stream = payload.index % plan.streams if plan.streams else payload.index
                shares[stream % len(workers)].append(payload)
            for worker, share in zip(workers, shares, strict=True):
                worker.send(messages.Batch(share, last), checkpoint)

        def tell(message: Message) -> Iterator[Message]:
            for worker in workers:
                worker.send(message, checkpoint)
            return _answers(workers, checkpoint)

        while feed.has_stock:
            deal(*feed.take())
        for _ in tell(messages.Connect()):
            pass
        with window():
            for answer in tell(messages.Start(time.monotonic() + _HEAD_START_S * len(workers))):
                if isinstance(answer, messages.Done):
                    reports.append(answer)
                elif isinstance(answer, messages.SampleBatch):
                    for worker in workers if say_stop(answer.records) else ():
                        worker.send(messages.Stop(), checkpoint)
                else:
                    deal(*feed.take())
        for answer in tell(messages.Collect()):
            if isinstance(answer, messages.SampleBatch):
                records += answer.records
        if any(done.in_bulk for done in reports):
            for record in records:
                if not is_sampled(record.index):
                    record.chunk_gaps_ms = None
        return records, reports

    def stop(self) -> None:
        while self._workers:
            self._workers.pop().end()


def workers_facts(reports: list[messages.Done]) -> WorkloadFacts:
    """Only what is out of the ordinary."""
    facts: WorkloadFacts = {}
    if any(done.in_bulk for done in reports):
        facts["gaps_sampled"] = True
    if len(reports[0].sent_to) > 1:
        sent_to = Counter[str]()
        for done in reports:
            sent_to.update(done.sent_to)
        facts["addresses"] = dict(sorted(sent_to.items()))
    if waited_s := sum(done.retry_wait_s for done in reports):
        facts["retry_wait_s"] = waited_s
    if suspended_s := max(done.suspended_s for done in reports):
        facts["suspended_s"] = suspended_s
    if step_s := max(done.clock_step_s for done in reports):
        facts["clock_step_s"] = step_s
    return facts


def _answers(workers: list[_WorkerProcess], checkpoint: Checkpoint) -> Iterator[Message]:
    """What the workers say, until each has said its last for this step."""
    with selectors.DefaultSelector() as waiting:
        for worker in workers:
            waiting.register(worker.channel, selectors.EVENT_READ, worker)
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
                    if not isinstance(message, messages.LowStock) and getattr(
                        message, "last", True
                    ):
                        waiting.unregister(key.fileobj)
                    yield message
