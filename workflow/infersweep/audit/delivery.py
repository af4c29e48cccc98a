"""Tells whether tokens reached the client as they were made.

Each check works out when the tokens would have come without the fault that it suspects. Only the
figures that this would move are spoiled.
"""

from collections.abc import Iterator

import numpy as np

from infersweep.audit.evidence import IMPOSSIBLE_PACE_S, Evidence, median, quantile
from infersweep.audit.shifts import TYPICAL_SHARE, is_pattern, moved_figures
from infersweep.audit.steady import SteadyWindow
from infersweep.audit.tokens import TokenAccount
from infersweep.model.arrays import Flags, Floats
from infersweep.model.findings import Finding, Problem
from infersweep.model.measurement import Metrics
from infersweep.model.metric import STEADY

TEXTLESS_REMEDY = (
    "Have special tokens sent, with load.extra_body: {skip_special_tokens: false} for vLLM and "
    "SGLang, or set load.ignore_eos: false."
)
_MOST_TOKENS_THAT_AN_EOS_SWAYS = 20  # by over 5%
_BLATANT_TOKENS = 8  # so many at once are no hiccup of a busy machine
# With over this share of the chunks merged, these statistics of their gaps are wrong. A smaller
# share is what a server on a busy machine sends as it catches up.
_MERGED_SHARES = {0.035: ("p95", "p99", "max")}
_MOSTLY_MERGED_SHARE = 0.08
_TAILS = {"max": 0.01, "p99": 0.01, "p95": 0.05, "p90": 0.1}  # and the replies that each rests on


def delivery_findings(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Iterator[Finding | None]:
    if evidence.streamed.any():
        for check in (_came_together, _hidden_opening, _textless_end, _held_end, _extra_chunks):
            yield check(evidence, tokens, window)
        yield _kept_behind(evidence, window)
        yield _short_but_for_its_eos(evidence)


def delivery_by_statistics(metrics: Metrics) -> Finding | None:
    """For a point that has no samples."""
    tpot, itl = metrics.tpot_ms.p50, metrics.itl_ms.p50
    if tpot is not None and tpot < IMPOSSIBLE_PACE_S * 1e3:
        return Problem.BUFFERED.found("Each reply's tokens all came at once.")
    if tpot and itl is not None and itl < min(IMPOSSIBLE_PACE_S * 1e3, tpot / 10):
        return Problem.BUFFERED.found("The tokens came in bursts.")
    return None


def _came_together(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Finding | None:
    chunks, streamed = evidence.chunks, evidence.streamed
    # One chunk and then a wait is a reply that went on without text.
    held = evidence.held & ~(tokens.in_tail > 0)
    if not is_pattern(evidence, held, blatant=tokens.total >= _BLATANT_TOKENS):
        held = held & False
    if 2 * held.sum() > (streamed & (tokens.total > 1)).sum():
        late_end = moved_figures(evidence, window, last_s=-_end_wait(evidence))
        return _blame(evidence, _held_cause(evidence, held), Problem.BUFFERED.spoils | late_end)

    bundled, is_usual = _bundled_openings(evidence, tokens)
    span = evidence.span_s
    pace = span / np.maximum(tokens.total - tokens.in_opening - tokens.before_text, 1)
    late_s = np.where(bundled, (tokens.in_opening - 1) * pace, 0)
    late_s = np.where(held, tokens.total * quantile(pace[streamed & ~evidence.held], 0.9), late_s)
    spoiled = moved_figures(evidence, window, first_s=-late_s)
    if is_usual:
        spoiled |= {"itl_ms"}
        spoiled |= moved_figures(evidence, window, first_s=-late_s - pace) - {"tpot_ms"}
        spoiled |= moved_figures(evidence, window, first_s=-late_s - _stall(evidence, late_s))
    if is_usual or (not evidence.speculates and median(chunks.longest_burst) >= _BLATANT_TOKENS):
        spoiled |= moved_figures(evidence, window, last_s=-_end_wait(evidence))
    # The slowest replies may be among those that were held.
    if tails := [name for name, share in _TAILS.items() if held.sum() > share * streamed.sum()]:
        spoiled |= {"itl_ms", *(f"{p}tpot_ms.{name}" for name in tails for p in ("", STEADY))}
    if np.nansum(late_s) > TYPICAL_SHARE * np.nansum(span[streamed]):  # the gaps lack that time
        spoiled |= {"itl_ms.mean", f"{STEADY}itl_ms.mean"}
    spoiled |= _blurred_gaps(evidence, tokens)
    if not spoiled:
        return None
    cause = _held_cause(evidence, held) if held.any() else _burst_cause(evidence, tokens, bundled)
    return _blame(evidence, cause, spoiled)


def _bundled_openings(evidence: Evidence, tokens: TokenAccount) -> tuple[Flags, bool]:
    """The replies whose first token waited for others, and whether that is usual in this run."""
    bundled = evidence.streamed & ~evidence.held & (tokens.in_opening >= 2)
    # Where bursts are the rule, an opening of one token has only waited less than the others.
    in_bursts = not evidence.speculates and _merged_share(evidence, tokens) > 0.5
    is_usual = bundled.sum() > evidence.streamed.sum() / (10 if in_bursts else 4)
    is_blatant = (tokens.in_opening >= _BLATANT_TOKENS) | (in_bursts and is_usual)
    if not is_pattern(evidence, bundled, is_blatant):
        return bundled & False, False
    return bundled, is_usual


def _held_cause(evidence: Evidence, held: Flags) -> str:
    replies = evidence.streamed.sum()
    return f"{held.sum()} of {replies} replies came all at once, after they were made."


def _burst_cause(evidence: Evidence, tokens: TokenAccount, bundled: Flags) -> str:
    if not bundled.any():
        return f"{_merged_share(evidence, tokens):.0%} of the chunks came with the one before."
    if tokens.is_guess and (size := median((tokens.total / evidence.chunks.count)[bundled])) > 1.5:
        return (
            f"A chunk held {size:.3g} tokens, and the samples don't say whether the first token "
            "waited for others."
        )
    return (
        f"In {bundled.sum()} of {evidence.streamed.sum()} replies the first token came together "
        f"with about {median(tokens.in_opening[bundled]) - 1:.0f} more, for which it had waited."
    )


def _stall(evidence: Evidence, late_s: Floats) -> Floats:
    """How long others' prefills may have held up a reply while it couldn't be seen."""
    rows, chunks = evidence.rows, evidence.chunks
    first = rows["first_token_s"]
    # A prefill that ended just before the reply's text began shows in none of its gaps. It can
    # have lasted since the server was last seen to make a token.
    unseen_since = first - late_s - chunks.usual_gap
    seen = np.sort([-np.inf, *first[evidence.streamed], *rows["last_token_s"][evidence.streamed]])
    began = np.fmax(seen[np.searchsorted(seen, unseen_since) - 1], rows["sent_s"])
    is_shared = evidence.prefills_during(unseen_since, first) > 1
    unseen_s = np.where(is_shared, unseen_since - began, 0)
    return np.nan_to_num(np.fmax(chunks.longest_gap - chunks.usual_gap, unseen_s))


def _end_wait(evidence: Evidence) -> Floats:
    """What flushes by the clock holds the last token too, so its last burst is small."""
    chunks = evidence.chunks
    in_bursts = evidence.streamed & ~evidence.held & (chunks.merged > chunks.count / 3)
    span = evidence.span_s
    passing_s: Floats = np.nan_to_num(np.where(evidence.held, span, chunks.closing_span))
    if not in_bursts.any():
        return passing_s
    middle = chunks.count - chunks.opening - chunks.closing
    pace = (span - chunks.last_gap) / middle
    fullest = quantile(np.fmax(chunks.opening, chunks.closing)[in_bursts], 0.95)
    pace = np.where(middle > 0, pace, chunks.last_gap / fullest)
    waited_s = np.where(in_bursts, np.fmax(chunks.last_gap - chunks.closing * pace, 0), 0)
    if np.nan_to_num(waited_s / pace)[in_bursts].mean() > 0.25:
        waited_s += np.where(in_bursts, pace, 0)
    # A reply that fitted into one interval shows nothing, and waited as the others did.
    return passing_s + np.where(evidence.held, median(waited_s[in_bursts]), waited_s)


def _merged_share(evidence: Evidence, tokens: TokenAccount) -> float:
    gaps = np.nansum(evidence.chunks.count[evidence.streamed] - 1)
    return float(np.nansum(_merged(evidence, tokens)) / max(gaps, 1))


def _merged(evidence: Evidence, tokens: TokenAccount) -> Floats:
    chunks = evidence.chunks
    merged = np.where(evidence.held, chunks.count - 1, chunks.merged)
    return np.where(evidence.streamed, np.maximum(merged - tokens.extra_chunks, 0), 0)


def _blurred_gaps(evidence: Evidence, tokens: TokenAccount) -> set[str]:
    """Some servers that speculate send each token of a step as its own chunk, which is no fault."""
    if evidence.speculates and not _client_was_late(evidence):
        return set()
    is_long = evidence.chunks.longest_burst >= _BLATANT_TOKENS
    merged, share = _merged(evidence, tokens) > 0, _merged_share(evidence, tokens)
    if not is_pattern(evidence, merged, blatant=is_long):
        return set()
    if share > _MOSTLY_MERGED_SHARE:
        return {"itl_ms"}
    wrong = {name for least, names in _MERGED_SHARES.items() if share > least for name in names}
    wrong |= {"max"} if (merged & is_long).any() else set()
    return {f"{part}itl_ms.{name}" for name in wrong for part in ("", STEADY)}


def _client_was_late(evidence: Evidence) -> bool:
    lag_ms, tpot_ms = quantile(evidence.rows["client_lag_ms"], 0.95), evidence.metrics.tpot_ms.p50
    return lag_ms > max(tpot_ms or 0, 5)


def _blame(evidence: Evidence, cause: str, spoiled: set[str] | frozenset[str]) -> Finding:
    """Chunks that wait to be read share one time, just as those that a proxy held do."""
    if _client_was_late(evidence):
        cause = f"The client read replies too late to time each chunk. {cause}"
        return Problem.CLIENT_SATURATED.found(cause, spoils=spoiled)
    return Problem.BUFFERED.found(cause, spoils=spoiled)


def _hidden_opening(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Finding | None:
    if not (hidden := tokens.before_text > 0).any():
        return None
    # One chunk of text shows no pace, and then all of the wait may have been hidden tokens.
    late_s = np.where(hidden, np.fmin(tokens.before_text * tokens.pace_s, evidence.ttft_s), 0)
    spoiled = moved_figures(evidence, window, first_s=-late_s)
    spoiled |= moved_figures(evidence, window, first_s=-late_s - hidden * _stall(evidence, late_s))
    if not tokens.is_guess:
        spoiled = {name for name in spoiled if "first_answer_ms" not in name}
    if not spoiled:
        return None
    cause = (
        f"In {hidden.sum()} of {evidence.streamed.sum()} replies, about "
        f"{median(tokens.before_text[hidden]):.0f} of {median(tokens.total[hidden]):.0f} tokens "
        f"{'may have been' if tokens.is_guess else 'were'} made before any text was sent."
    )
    return Problem.HIDDEN_TOKENS.found(cause, spoils=spoiled)


def _textless_end(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Finding | None:
    """Past its EOS a model may give only special tokens, which count but have no text to time."""
    rows = evidence.rows
    tail_s = np.fmin(tokens.in_tail * tokens.pace_s, rows["ended_s"] - rows["last_token_s"])
    tail_s = np.where(tokens.in_tail > 0, tail_s, 0)
    if not (spoiled := moved_figures(evidence, window, last_s=tail_s)):
        return None
    cause = (
        f"{(tail_s > 0).sum()} of {evidence.streamed.sum()} replies ended on about "
        f"{median(tokens.in_tail[tail_s > 0]):.0f} tokens without text, which can't be timed."
    )
    return Problem.HIDDEN_TOKENS.found(cause, TEXTLESS_REMEDY, spoiled)


def _short_but_for_its_eos(evidence: Evidence) -> Finding | None:
    """TPOT divides by an EOS that it doesn't time, which matters only in a very short reply."""
    tokens = evidence.rows["output_tokens"]
    is_short = evidence.ends_on_eos & (tokens <= _MOST_TOKENS_THAT_AN_EOS_SWAYS)
    is_short &= ~(evidence.chunks.skipped > 0)  # else the token may have been in that gap
    if is_short.sum() <= evidence.streamed.sum() / 4:
        return None
    return Problem.HIDDEN_TOKENS.found(
        f"{is_short.sum()} of {evidence.streamed.sum()} replies had only about "
        f"{median(tokens[is_short]):.0f} tokens, and the last was an EOS that can't be timed.",
        "Judge such short replies by ttft_ms, itl_ms and e2e_ms.",
        ["tpot_ms"],
    )


def _held_end(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Finding | None:
    """A gateway may keep the last chunk back until it has checked or billed the reply."""
    chunks, last = evidence.chunks, evidence.rows["last_token_s"]
    timed = evidence.streamed & ~evidence.held & (chunks.count - chunks.merged > 3)
    waited_s = chunks.last_gap - chunks.closing * chunks.usual_gap
    late = timed & (waited_s > 0.35 * chunks.usual_gap)
    is_clear = late.sum() > 1 or (waited_s > 10 * chunks.usual_gap)[late].any()
    # Others' prefills also delay a last token, but not that of the reply that ends the run.
    if not is_clear or late.sum() < 0.8 * timed.sum() or not late[timed][np.argmax(last[timed])]:
        late = timed & (waited_s > 3 * chunks.usual_gap)
        if not _only_ends_were_late(evidence, late):
            return None
    cause = (
        f"In {late.sum()} of {evidence.streamed.sum()} replies the last chunk came about "
        f"{median(waited_s[late]) * 1e3:.0f} ms late."
    )
    # It waited for nothing but its own tokens if it held all those that had no chunk.
    unsent_s = (tokens.total - chunks.count - tokens.before_text) * chunks.usual_gap
    if quantile(np.abs(waited_s / unsent_s - 1)[late], 0.8) < 0.05:
        return Problem.BUFFERED.found(cause, spoils=["itl_ms"])
    spoiled = moved_figures(evidence, window, last_s=-np.where(late, waited_s, 0))
    return Problem.BUFFERED.found(cause, spoils={*spoiled, "itl_ms"})


def _only_ends_were_late(evidence: Evidence, late: Flags) -> bool:
    """A server's stall hits replies at any place, and a prefill's ends with a first token."""
    chunks, rows = evidence.chunks, evidence.rows
    firsts = np.sort(rows["first_token_s"][evidence.streamed])
    resumed, slack = rows["last_token_s"] - chunks.closing_span, 1.5 * chunks.usual_gap
    follows_a_prefill = np.searchsorted(firsts, resumed + slack) > np.searchsorted(
        firsts, resumed - slack
    )
    unexplained = late & ~follows_a_prefill
    stalled_within = chunks.longest_inner_gap > median(chunks.last_gap[unexplained]) / 2
    return bool(
        unexplained.sum() > max(2 * stalled_within.sum(), 1) and is_pattern(evidence, unexplained)
    )


def _kept_behind(evidence: Evidence, window: SteadyWindow | None) -> Finding | None:
    """A filter may always keep the newest few tokens back, and let them go when the reply ends."""
    chunks = evidence.chunks
    timed = evidence.streamed & ~evidence.held & (chunks.count - chunks.closing > 3)
    is_alone = chunks.merged - (chunks.closing - 1) < chunks.count / 10
    behind = timed & is_alone & (chunks.closing > 1) & (chunks.last_gap < 1.5 * chunks.usual_gap)
    if behind.sum() < max(2, 0.8 * timed.sum()):
        return None
    late_s = np.where(behind, (chunks.closing - 1) * chunks.usual_gap, 0)
    if not (spoiled := moved_figures(evidence, window, first_s=-late_s)):
        return None
    cause = (
        f"Each reply's last {median(chunks.closing[behind]):.0f} chunks came together and on "
        "time, so its tokens had been kept back all along."
    )
    return Problem.BUFFERED.found(cause, spoils=spoiled)


def _extra_chunks(
    evidence: Evidence, tokens: TokenAccount, window: SteadyWindow | None
) -> Finding | None:
    chunks = evidence.chunks
    is_early = (chunks.first_gap > 2 * chunks.usual_gap) | (evidence.ttft_s < chunks.usual_gap / 2)
    is_early &= tokens.opens_blank
    is_early &= 2 * is_early.sum() > evidence.streamed.sum()
    extra = evidence.streamed & ((tokens.extra_chunks > 0) | is_early)
    if "itl_ms" in evidence.record.definitions or not is_pattern(evidence, extra):
        return None  # some tools count chunks without text, and their points say so
    # A gateway may send filler at once, or now and then, to keep the connection alive.
    is_filler = extra & (tokens.extra_chunks < tokens.total / 2)
    filler_s = chunks.first_gap * np.fmax(tokens.extra_chunks, 1)
    spoiled = moved_figures(evidence, window, first_s=np.where(is_filler, filler_s, 0))
    if 2 * (chunks.first_gap > 2 * chunks.usual_gap).sum() < extra.sum():  # tokens were split
        spoiled |= moved_figures(evidence, window, last_s=-chunks.last_gap)
    cause = (
        f"{extra.sum()} of {evidence.streamed.sum()} replies had chunks that held no token, "
        "so something added filler, or split tokens."
    )
    return Problem.EXTRA_CHUNKS.found(cause, spoils={*spoiled, "itl_ms"})
