"""The ways in which tokens can get from a server to its client."""

import math
from dataclasses import dataclass, replace

TIMEOUT_S = 60
AT_ONCE_S = 3e-5  # between two chunks that are written one after the other


@dataclass(frozen=True)
class Reply:
    chunks: list  # (time, the tokens that its text holds)
    ended: float
    usage: int | None = None
    reasoning: int | None = None
    error: str | None = None
    is_streamed: bool = True


def plain(request, rng=None):
    if request.fault == "hang":
        return Reply([], request.sent + TIMEOUT_S, error="timeout")
    if request.fault:
        return Reply([], request.sent + 0.002, error="http_503")
    return Reply(request.steps, request.steps[-1][0] + 1e-4, request.made)


def _with_chunks(request, chunks, gap_s=AT_ONCE_S):
    """In order, and none before the one that it follows."""
    timed, latest = [], -math.inf
    for time, tokens in chunks:
        latest = max(time, latest + gap_s)
        timed.append((latest, tokens))
    reply = plain(request)
    return replace(reply, chunks=timed, ended=max(reply.ended, latest + 1e-4))


def _groups(steps, size):
    return [steps[start : start + size] for start in range(0, len(steps), size)]


def _joined(group):
    return group[-1][0], sum(tokens for _, tokens in group)


def unstreamed(request, rng):
    return replace(plain(request), is_streamed=False)


def no_usage(request, rng):
    return replace(plain(request), usage=None)


def slow_close(request, rng):
    return replace(plain(request), ended=request.steps[-1][0] + 0.05)


def some_textless(request, rng):
    """Half of a character, or a special token, in the middle of a reply."""
    first, *middle, last = request.steps
    return _with_chunks(
        request, [first, *(s for s in middle if s[1] > 1 or rng.random() > 0.05), last]
    )


def bundled_after_the_first(request, rng):
    first, *rest = request.steps
    return _with_chunks(request, [first, *map(_joined, _groups(rest, 4))])


def held_whole(request, rng):
    return _with_chunks(request, [(request.steps[-1][0], tokens) for _, tokens in request.steps])


def one_chunk(request, rng):
    return _with_chunks(request, [_joined(request.steps)])


def sometimes(way, share):
    """As when one replica of several stands behind a proxy."""
    return lambda request, rng: way(request, rng) if rng.random() < share else plain(request)


def flushed_by_size(size):
    def deliver(request, rng):
        groups = _groups(request.steps, size)
        return _with_chunks(request, [(g[-1][0], tokens) for g in groups for _, tokens in g])

    return deliver


def flushed_by_clock(request, rng):
    phase = rng.uniform(0, 0.1)
    ticks = [(math.ceil((t - phase) / 0.1) * 0.1 + phase, tokens) for t, tokens in request.steps]
    return _with_chunks(request, ticks)


def bundled(size):
    return lambda request, rng: _with_chunks(request, map(_joined, _groups(request.steps, size)))


def opening_held(request, rng):
    """A guardrail reads the start of a reply before it lets any through."""
    release = request.steps[min(len(request.steps) // 3, 30)][0]
    return _with_chunks(request, [(max(time, release), tokens) for time, tokens in request.steps])


def end_held(request, rng):
    *early, (time, tokens) = request.steps
    return _with_chunks(request, [*early, (time + 0.4, tokens)])


def rest_held(request, rng):
    """The first token passes, and the others come when the reply is whole."""
    first, *rest = request.steps
    return _with_chunks(request, [first, *((rest[-1][0], tokens) for _, tokens in rest)])


def hidden_reasoning(share, *, declared):
    def deliver(request, rng):
        cut = int(len(request.steps) * share)
        hidden = sum(tokens for _, tokens in request.steps[:cut])
        reply = _with_chunks(request, request.steps[cut:])
        return replace(reply, reasoning=hidden if declared else None)

    return deliver


def hidden_without_usage(request, rng):
    return replace(hidden_reasoning(0.5, declared=False)(request, rng), usage=None)


def textless_end(request, rng):
    return _with_chunks(request, request.steps[: len(request.steps) * 2 // 3])


def filler_first(request, rng):
    return _with_chunks(request, [(request.sent + 0.002, 0), *request.steps])


def split_tokens(request, rng):
    halves = [((t, n), (t + 0.002, 0)) for t, n in request.steps]
    return _with_chunks(request, [half for both in halves for half in both])


def miscounted(factor):
    return lambda request, rng: replace(plain(request), usage=int(request.made * factor))


def counts_chunks(request, rng):
    """A gateway that bundles, and then takes each chunk for a token."""
    reply = bundled_after_the_first(request, rng)
    return replace(reply, usage=len(reply.chunks))


# These leave every figure right by its definition, so none may be withheld.
HEALTHY = {
    "plain": plain,
    "unstreamed": unstreamed,
    "no usage": no_usage,
    "slow close": slow_close,
    "some textless": some_textless,
    "bundled after the first": bundled_after_the_first,
}
FAULTY = {
    "held whole": held_whole,
    "one chunk": one_chunk,
    "some held": sometimes(held_whole, 0.25),
    "flushed every 3": flushed_by_size(3),
    "flushed every 20": flushed_by_size(20),
    "flushed by the clock": flushed_by_clock,
    "bundled by 2": bundled(2),
    "bundled by 10": bundled(10),
    "opening held": opening_held,
    "end held": end_held,
    "rest held": rest_held,
    "reasoning hidden": hidden_reasoning(0.8, declared=True),
    "a little reasoning hidden": hidden_reasoning(0.15, declared=True),
    "reasoning hidden, undeclared": hidden_reasoning(0.5, declared=False),
    "hidden, without usage": hidden_without_usage,
    "textless end": textless_end,
    "filler first": filler_first,
    "split tokens": split_tokens,
    "counted twice": miscounted(2),
    "counted a quarter high": miscounted(1.25),
    "counted half": miscounted(0.5),
    "chunks counted": counts_chunks,
}
DELIVERIES = HEALTHY | FAULTY


def slowly(way, gap_s):
    """A gateway takes its time over each chunk that it has held."""
    return lambda request, rng: _with_chunks(request, way(request, rng).chunks, gap_s)


# On some servers these look just like the server's own ways, so no scenario draws them.
SUBTLE = {
    "opening held, then 1 ms apart": slowly(opening_held, 0.001),
    "opening held, then 2 ms apart": slowly(opening_held, 0.002),
    "flushed every 10, 1 ms apart": slowly(flushed_by_size(10), 0.001),
    "held whole, then 0.6 ms apart": slowly(held_whole, 0.0006),
    "some openings held": sometimes(opening_held, 0.15),
    "some ends held": sometimes(end_held, 0.4),
}
