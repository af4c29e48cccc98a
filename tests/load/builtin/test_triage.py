"""What a worker gives up, and what it keeps, when it can't read every chunk as it comes."""

import itertools
import json
import random
import socket
from contextlib import closing
from types import SimpleNamespace

import pyarrow as pa
import pytest

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.load.apis import APIS
from infersweep.load.builtin.messages import Payload
from infersweep.load.builtin.request import Request
from infersweep.load.builtin.triage import Triage, is_sampled, joined
from infersweep.model.figures import withheld
from oracle.scenarios import Scenario
from support.mock_server import DONE, delta, sse, token, usage

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TEXTS = [" a", " the", '"', "\\", "\n\n", "é", "😀", '"text":"', "", "\r\n5\r\ndata: ", "\0"]


def framed(event):
    return b"%x\r\n%b\r\n" % (len(sse(event)), sse(event))


def parsed(pieces):
    reply = APIS["chat"].reply(True)
    reply.now = 1.0
    for piece in [HEAD, *pieces]:
        reply.feed(piece)
    reply.close()
    return reply.text, reply.usage, reply.error, reply.finish_reason, reply.complete


@pytest.mark.parametrize("seed", range(10))
def test_joining_events_changes_nothing_but_their_number(seed):
    rng = random.Random(seed)
    for _ in range(100):
        shape = rng.choice([token, lambda text: delta(content=text)])
        events = [shape(rng.choice(TEXTS[: rng.choice([2, 99])])) for _ in range(12)]
        odd = rng.choice([delta(reasoning_content="hm"), {"error": "lost"}, b": ping\n\n", token()])
        events.insert(rng.randrange(12), odd)
        data = b"".join(map(framed, [*events, token("!", "length"), usage(3, 13), DONE]))
        data += b"0\r\n\r\n"
        cuts = [0, *sorted(rng.sample(range(len(data)), rng.randrange(3))), len(data)]
        pieces = [data[begin:end] for begin, end in itertools.pairwise(cuts)]
        assert parsed(map(joined, pieces)) == parsed([data])


def test_a_run_of_tokens_becomes_one_event():
    events = [json.dumps(token(text), separators=(",", ":")) for text in (" a", '"', "b", ' a"b')]
    data = b"".join(map(framed, events[:3]))
    assert joined(data + framed(DONE)) == framed(events[3]) + framed(DONE)


@pytest.mark.parametrize("period", [1, 2, 3, 16, 256])
def test_the_sample_is_in_step_with_no_order_of_requests(period):
    for place in range(min(period, 16)):
        share = sum(map(is_sampled, range(place, 1600 * period, period))) / 1600
        assert share == pytest.approx(1 / 32, rel=0.15)


@pytest.fixture
def streams():
    """300 replies of 100 tokens, which began at 10 s and have a chunk every 50 ms."""
    triage, connections = Triage(), []
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(300)]
    for index, each in enumerate(sockets):
        request = Request(Payload(index, None, b"", b"", "chat", True, 1, 100))
        request.reply.first = 10.0
        request.reply.gaps_ms.extend([50, 50])
        connections.append(SimpleNamespace(fd=each.fileno(), request=request))
        triage.urgent.register(each)
        triage.on_first_chunk(connections[-1], request)
    with closing(triage.urgent):
        yield triage, connections
    for each in sockets:
        each.close()


@pytest.mark.parametrize(
    ("waits_s", "count", "in_bulk"),
    [
        ([0.06] * 9, 300, True),
        ([0.02] * 9, 300, False),
        ([0, 0.06, 0], 300, False),
        ([0.06] * 9, 100, False),
    ],
)
def test_only_many_streams_that_stay_behind_are_read_in_bulk(streams, waits_s, count, in_bulk):
    triage, connections = streams
    for step, wait_s in enumerate(waits_s):
        triage.review(10 + step / 20, wait_s, connections[:count])
    assert triage.in_bulk == in_bulk


def test_a_reply_in_the_bulk_is_looked_at_when_it_should_end(streams):
    triage, connections = streams
    for step in range(9):
        triage.review(10 + step / 20, 0.06, connections)
    connections[1].request = None  # it ended early
    unsampled = [each.fd for n, each in enumerate(connections) if n != 1 and not is_sampled(n)]
    assert triage.ending(10 + 98 * 0.05, 999) == []
    assert [fd for fd, _ in triage.ending(10 + 99.5 * 0.05, 999)] == unsampled


def withheld_with_a_sample(delivery):
    scenario = Scenario(load={"concurrency": 300, "requests": 900}, delivery=delivery)
    samples = scenario.run().samples
    rows = samples.to_pylist()
    for index, row in enumerate(rows):
        row["chunk_gaps_ms"] = row["chunk_gaps_ms"] if is_sampled(index) else None
    samples = pa.Table.from_pylist(rows, samples.schema)
    record = scenario.record_of(samples)
    record.workload["gaps_sampled"] = True
    return withheld(judge(record, samples, Limits()).findings).keys()


def test_a_sample_gives_all_of_itl_but_its_far_tail():
    gone = withheld_with_a_sample("plain")
    assert {name for name in gone if "steady" not in name} == {"itl_ms.p99", "itl_ms.max"}


@pytest.mark.parametrize("delivery", ["bundled by 10", "flushed every 3", "reasoning hidden"])
def test_a_fault_that_the_sample_shows_counts_for_all_replies(delivery):
    assert "ttft_ms.p50" in withheld_with_a_sample(delivery)
