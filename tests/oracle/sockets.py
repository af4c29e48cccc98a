"""Plays the oracle's deliveries over real sockets, to the real client."""

import itertools
import json
import random
import re
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

from infersweep.load.builtin.messages import Payload
from infersweep.load.builtin.request import Request as ClientRequest
from infersweep.load.builtin.table import as_table
from infersweep.load.client import Measurement
from infersweep.load.workloads.tokenizer import open_tokenizer
from infersweep.model.figures import withheld
from infersweep.model.samples import write_samples
from infersweep.model.summary import summarize
from oracle import deliveries
from oracle.deliveries import plain
from oracle.server import Request
from oracle.truth import TOLERANCE, latencies
from support.loads import Measured, audited, load_of, measure
from support.mock_server import DONE, delta, mock_server, sse, token, usage

FIRST_S, STEP_S, TOKENS = 0.1, 0.01, 40
# A reply's tokens, round and round. The client's tokenizer, `words`, fits only the first.
TEXTS = {
    "words": [" one", " two", " three"],
    "no spaces": ["你", "好", "世界"],
    "parts of words": [" The", " bench", "mark", " is", " a", " token", "izer", " test"],
}
_HEAD, _END = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"0\r\n\r\n"
# What HTTP/1.0 lacks, which nginx speaks to a server unless it is told otherwise.
_FRAMING = re.compile(rb"Transfer-Encoding: chunked\r\n|\w+\r\n(?=data)|(?<=\n\n)\r\n|0\r\n\r\n$")
_seeds = itertools.count()


def _framed(event):
    return b"%x\r\n%b\r\n" % (len(sse(event)), sse(event))


def _changed(way, **changes):
    return lambda request, rng: replace(way(request, rng), **changes)


def _after_filler(way):
    def deliver(request, rng):
        reply = way(request, rng)
        return replace(reply, chunks=[(request.sent + 0.002, 0), *reply.chunks])

    return deliver


def _cut_short(request, rng):
    """A gateway loses its upstream, and closes the reply as if it were whole."""
    chunks = request.steps[: len(request.steps) * 3 // 5]
    return replace(plain(request), chunks=chunks, ended=chunks[-1][0] + 1e-4)


def _kept_alive(request, rng):
    fillers = [(request.sent + 0.03 * beat, 0) for beat in (1, 2, 3)]
    return replace(plain(request), chunks=[*fillers, *request.steps])


def _last_is_eos(request, rng):
    return replace(plain(request), chunks=request.steps[:-1])


def _held_midway(request, rng):
    """A guardrail lets the start pass, and then releases each ten tokens once it has read them."""
    groups = deliveries._groups(request.steps[10:], 10)
    return replace(plain(request), chunks=[*request.steps[:10], *map(deliveries._joined, groups)])


def _in_sentences(request, rng):
    steps, chunks = list(request.steps), []
    while steps:
        size = rng.randint(3, 12)
        chunks.append(deliveries._joined(steps[:size]))
        del steps[:size]
    return replace(plain(request), chunks=chunks)


def _behind_by_five(request, rng):
    """A filter for stop words or personal data keeps the newest tokens back."""
    times = [time for time, _ in request.steps]
    late = [(times[min(n + 5, len(times) - 1)], step[1]) for n, step in enumerate(request.steps)]
    return deliveries._with_chunks(request, late)


def _behind_by_five_joined(request, rng):
    reply = _behind_by_five(request, rng)
    return replace(reply, chunks=[*reply.chunks[:-6], deliveries._joined(reply.chunks[-6:])])


def _filler_last(request, rng):
    """A gateway adds a notice, once it has checked the reply."""
    end = request.steps[-1][0] + 0.1
    return replace(plain(request), chunks=[*request.steps, (end, 0)], ended=end + 1e-4)


WAYS = deliveries.DELIVERIES | {
    "cut short": _cut_short,
    "kept alive": _kept_alive,
    "filler, and an EOS": _after_filler(_last_is_eos),
    "filler, then hidden": _after_filler(deliveries.hidden_reasoning(0.5, declared=False)),
    "filler, then held": _after_filler(deliveries.held_whole),
    "filler, then one chunk": _after_filler(deliveries.one_chunk),
    "filler, without usage": _changed(deliveries.filler_first, usage=None),
    "filler last": _filler_last,
    "held midway": _held_midway,
    "in sentences": _in_sentences,
    "in sentences, without usage": _changed(_in_sentences, usage=None),
    "behind by five": _behind_by_five,
    "behind by five, joined": _behind_by_five_joined,
    "counted as one": _changed(plain, usage=1),
    "counted absurdly": _changed(plain, usage=10**12),
}


class Player:
    """Answers a mock server's calls. It makes a token at 100 ms, and then one every 10 ms."""

    def __init__(self, way, text="words", drafted=0, hangs=()):
        self.way, self.text, self.drafted, self.hangs = WAYS[way], TEXTS[text], drafted, hangs
        self.requests = []
        self.late_s = 0.0  # the most that a busy machine made it miss its times by

    def __call__(self, call):
        if call.body["max_tokens"] < TOKENS:  # a probe of readiness
            return call.whole({"choices": [{"text": "a", "message": {"content": "a"}}]})
        if call.number in self.hangs:
            return call.stream(end=False)
        for moment, data in self.script(call):
            time.sleep(max(0, moment - time.monotonic()))
            call.connection.sendall(_FRAMING.sub(b"", data) if call.is_http_1_0 else data)
            self.late_s = max(self.late_s, time.monotonic() - moment)
        return call.hang_up() if call.is_http_1_0 else None

    def script(self, call):
        """The bytes of the reply, each with its time."""
        request, rng = Request(8, TOKENS, sent=call.arrived), random.Random(call.number)
        while request.made < TOKENS:
            count = 1 + (rng.randint(0, self.drafted) if request.made else 0)
            count = min(count, TOKENS - request.made)
            request.steps.append((request.sent + FIRST_S + STEP_S * len(request.steps), count))
            request.made += count
        reply = request.reply = self.way(request, rng)
        self.requests.append(request)
        tokens, is_chat = itertools.cycle(self.text), "messages" in call.body
        texts = ["".join(itertools.islice(tokens, count)) for _, count in reply.chunks]
        # What holds no token is filler before the text, and the rest of a word within it.
        texts = [text or ("." if any(texts[:n]) else " ") for n, text in enumerate(texts)]
        details = {"completion_tokens_details": {"reasoning_tokens": reply.reasoning}}
        counts = [usage(8, reply.usage, **details)] if reply.usage else []
        finish = "length" if call.body["max_tokens"] == TOKENS else "stop"
        if not reply.is_streamed:
            choice = {"message": {"content": "".join(texts)}, "finish_reason": finish}
            whole = json.dumps({**counts[0], "choices": [choice]}).encode()
            return [(reply.ended, _HEAD + _framed(whole) + _END)]
        opening = _framed(delta(role="assistant", content="")) * is_chat
        events = [delta(content=text) if is_chat else token(text) for text in texts]
        return [
            (call.arrived, _HEAD + opening),
            *((at, _framed(event)) for (at, _), event in zip(reply.chunks, events, strict=True)),
            (reply.ended, b"".join(map(_framed, [token("", finish), *counts, DONE])) + _END),
        ]

    @property
    def kept_time(self):
        return self.late_s < STEP_S / 2

    def true_figures(self, by_chunks=False):
        figures = latencies(self.requests, by_chunks)
        ended = max(request.reply.ended for request in self.requests)
        duration_s = ended - min(request.sent for request in self.requests)
        figures["output_tokens_per_s"] = TOKENS * len(self.requests) / duration_s
        return figures

    def is_right(self, name, value, true):
        """Within 5%, and what it missed its own times by."""
        slack = self.late_s * 2e3 / (TOKENS if "tpot" in name else 1)
        if name.endswith("_per_s"):
            slack = true * self.late_s / FIRST_S
        return abs(value - true) <= TOLERANCE * true + slack


@dataclass
class Played:
    player: Player
    codes: set
    gone: set  # the true figures that were withheld
    wrong: dict  # by name: ours, and the truth


def _load(way, ends_by_itself, keys):
    keys |= {"output_tokens": TOKENS * (4 if ends_by_itself else 1), "seed": next(_seeds)}
    keys |= {"ignore_eos": not ends_by_itself, "stream": way != "unstreamed"}
    return load_of(**{"concurrency": 3, "requests": 3, **keys})


def play(client, folder, way, text="words", *, drafted=0, ends_by_itself=False, via=None, **keys):
    """`via` is a context that puts something before a server, and gives its address."""
    player, load = Player(way, text, drafted), _load(way, ends_by_itself, keys)
    with mock_server(player) as server, (via or nullcontext)(server.url) as url:
        got = measure(client, url, folder, load)
    # On a busy machine a request may wait before the server's thread learns of it. A proxy may
    # rightly delay a reply's end, so behind one only the differences between requests tell.
    lives = sorted(request.reply.ended - request.sent for request in player.requests)
    seen = sorted(row["ended_s"] - row["sent_s"] for row in got.rows)
    waits = [ours - true for ours, true in zip(seen, lives, strict=True)]
    unheard_s = max(waits) - (min(waits) if via else 0)
    player.late_s = max(player.late_s, unheard_s, got.metrics.client_lag_ms.max / 1e3)
    return _judged(player, way, got)


def imagine(folder, way, text="words", *, drafted=0, ends_by_itself=False, endpoint="chat"):
    """As `play`, but the bytes go straight to the client's parser, on an imagined clock."""
    player, rows = Player(way, text, drafted), []
    load = _load(way, ends_by_itself, {"concurrency": 1, "requests": 6, "endpoint": endpoint})
    limit = load.output_tokens.max
    body = {"max_tokens": limit, "messages" if endpoint == "chat" else "prompt": ""}
    for number in range(6):
        request = ClientRequest(Payload(number, None, b"", b"", endpoint, load.stream, 8, limit))
        request.sent = 1 + (rows[-1].ended_s + 1e-4 if rows else 0)
        call = SimpleNamespace(number=number, arrived=request.sent, body=body)
        for request.reply.now, data in player.script(call):
            request.reply.feed(data)
        request.reply.close()
        rows.append(request.record(1))
    write_samples(samples := as_table(rows, lambda _: open_tokenizer("words"), ()), folder)
    got = Measurement(*summarize(samples), workload={"clock": "kernel", "unsent": 0})
    return _judged(player, way, Measured(audited(got, load, folder), []))


def _judged(player, way, got):
    # ITL is defined by chunks, so it is the server's own only where a delivery breaks them up.
    by_chunks = way in (*deliveries.HEALTHY, "chunks counted", "textless end", "held midway")
    truth, gone = player.true_figures(by_chunks or "hidden" in way), withheld(got.findings)
    ours = {"output_tokens_per_s": got.metrics.output_tokens_per_s}
    for name in truth.keys() - ours.keys():
        metric, statistic = name.split(".")
        ours[name] = getattr(getattr(got.metrics, metric), statistic)
    wrong = {
        name: (round(value, 2), round(float(truth[name]), 2))
        for name, value in ours.items()
        if name not in gone and value is not None and not player.is_right(name, value, truth[name])
    }
    return Played(player, got.found.keys() - {"few_samples"}, truth.keys() & gone.keys(), wrong)
