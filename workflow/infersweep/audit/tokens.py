"""Sets the server's count of each reply's tokens against the text and the chunks that came."""

from collections.abc import Iterator

import numpy as np

from infersweep.audit.evidence import Evidence, median
from infersweep.audit.shifts import is_pattern
from infersweep.model.arrays import Flags, Floats
from infersweep.model.findings import DURATION, OUTPUT_TOKENS, WINDOW, Finding, Problem

_COUNT_SHARE = 0.02
_RECOUNT_SHARE = 0.1  # text doesn't encode to exactly the tokens that made it
_LONG_WORD = 3  # in tokens of the mean length
_UNSEEN_SHARE, _UNSEEN_FLOOR = 0.04, 2


class TokenAccount:
    """Where each streamed reply's tokens went. Each attribute has a value for each request."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        rows, chunks = evidence.rows, evidence.chunks
        count = np.where(evidence.streamed, chunks.count, np.nan)
        self.total = np.fmin(rows["output_tokens"], np.fmax(rows["asked_output_tokens"], count))
        self.total = np.where(
            np.isnan(rows["asked_output_tokens"]), rows["output_tokens"], self.total
        )
        self.total = np.where(np.isnan(rows["output_tokens"]), count, self.total)
        self.extra_chunks = np.fmax(count - self.total, 0)
        # The client counts the text of only some replies, and those stand for the others.
        is_even = count == rows["output_tokens"]
        self._text = _filled(_filled(rows["text_tokens"], count, ~is_even), count, is_even)
        in_first = _filled(rows["first_chunk_tokens"], np.ones(len(count)), ~is_even)
        self.is_guess = bool(np.isnan(in_first).all())  # the client didn't look into the chunks
        # An EOS that counts can make up for a filler. But a model may open with a blank too, and
        # then it has taken its time over it.
        is_prompt = chunks.first_gap > 3 * evidence.ttft_s
        is_blank = _filled(in_first, np.ones(len(count)), is_even) == 0
        self.opens_blank = is_blank & (~is_even | is_prompt)
        in_first = np.minimum(in_first, np.fmax(self.total - count, 0) + 1)
        if np.isnan(rows["text_tokens"]).all():
            # The client went by the first chunk's length, and a long word is one token too.
            is_plain = evidence.speculates | (self.total - evidence.ends_on_eos < 1.25 * count)
            in_first = np.where(is_plain & (in_first <= _LONG_WORD), np.sign(in_first), in_first)
        shown = np.minimum(np.fmax(self._text, count), self.total)
        per_chunk = np.fmax(shown / count, 1)
        per_delivery = np.fmax(shown / (count - chunks.merged), 1)
        self.pace_s = chunks.usual_gap / per_delivery
        self.before_text, self.in_tail, self._unexplained = self._unseen(shown, per_chunk)
        if self.is_guess:
            spread = np.where(self._unexplained > 0, self.total / count, 1)
            in_first, per_chunk = spread, spread
        with_first = np.fmax(chunks.opening - 1 - self.extra_chunks, 0) * per_chunk
        self.in_opening = np.fmax(np.round(in_first), 1) + with_first

    def _unseen(self, shown: Floats, per_chunk: Floats) -> tuple[Floats, Floats, Floats]:
        """The tokens without text: those before the first chunk, after the last, and nowhere."""
        evidence, rows = self._evidence, self._evidence.rows
        unseen = self.total - shown
        is_reasoning_hidden = ~(rows["first_answer_s"] > rows["first_token_s"])
        declared = np.where(is_reasoning_hidden, np.nan_to_num(rows["reasoning_tokens"]), 0)
        declared = np.where(unseen >= declared / 2, np.minimum(declared, unseen), 0)
        unseen = unseen - declared
        tail_s = rows["ended_s"] - rows["last_token_s"]
        pace_s = np.where(np.isnan(self.pace_s), median(self.pace_s), self.pace_s)
        fit = np.where(np.isnan(pace_s) & (tail_s > 0.1), np.inf, np.round(tail_s / pace_s))
        in_tail = np.minimum(unseen, np.nan_to_num(fit))
        # An EOS has no text, and a longer gap may have held tokens that had none.
        unseen = unseen - np.maximum(in_tail, ~evidence.at_limit)
        unseen = unseen - self._in_gaps(unseen, per_chunk)
        unseen = unseen - np.where(per_chunk > 1.1, _RECOUNT_SHARE * shown, 0)
        is_odd = (unseen >= np.maximum(_UNSEEN_FLOOR, _UNSEEN_SHARE * self.total)) & ~evidence.held
        if evidence.speculates or not is_pattern(evidence, is_odd, unseen > self.total / 2):
            is_odd = is_odd & False
        fits = unseen * pace_s <= 1.1 * evidence.ttft_s
        # With no count of the text, a first chunk that is as long as the others tells enough.
        fits &= self.is_guess or np.isfinite(self._text) | (self.total < 2 * evidence.chunks.count)
        return (
            declared + np.where(is_odd & fits, unseen, 0),
            np.where(in_tail >= _UNSEEN_FLOOR, in_tail, 0),
            np.where(is_odd & ~fits, unseen, 0),
        )

    def _in_gaps(self, unseen: Floats, per_chunk: Floats) -> Floats:
        """The tokens that a reply's longer gaps have room for.

        Prefills leave such gaps too. So if all replies lack many tokens, and one has no room for
        them, then the others' gaps held none either.
        """
        room: Floats = self._evidence.chunks.skipped * per_chunk
        lacks_many = unseen >= np.maximum(_UNSEEN_FLOOR, _RECOUNT_SHARE * self.total)
        is_usual = lacks_many.sum() >= 0.9 * self._evidence.streamed.sum()
        return room * 0 if is_usual and (lacks_many & (room < unseen / 2)).any() else room

    def findings(self) -> Iterator[Finding | None]:
        yield self._over_the_limit() or self._unlike_the_text() or self._badly_estimated()

    def _over_the_limit(self) -> Finding | None:
        evidence, rows = self._evidence, self._evidence.rows
        asked, got = rows["asked_output_tokens"], rows["output_tokens"]
        known = evidence.good & np.isfinite(asked - got)
        if np.maximum(got - asked, 0)[known].sum() <= _COUNT_SHARE * asked[known].sum():
            return None
        over = known & (got > asked)
        cause = (
            f"The server counted {median(got[over]):.6g} tokens in {over.sum()} replies, where "
            f"at most {median(asked[over]):.6g} were asked."
        )
        shown = np.fmax(self._text, evidence.chunks.count)
        if median(((shown - asked) / np.maximum(got - asked, 1))[over]) > 0.5:
            return Problem.LONG_OUTPUTS.found(cause)
        return Problem.MISCOUNTED.found(cause)

    def _unlike_the_text(self) -> Finding | None:
        evidence, rows = self._evidence, self._evidence.rows
        got, count = rows["output_tokens"], evidence.chunks.count
        known = evidence.streamed & np.isfinite(got - count) & (rows["tokens_estimated"] != 1)
        # A reply that ran to the limit has that many tokens, whatever became of their text.
        is_sure = got == rows["asked_output_tokens"]
        is_sure |= np.array([reason == "tool_calls" for reason in evidence.finish_reasons])
        reasoning = np.nan_to_num(rows["reasoning_tokens"])
        undeclared = np.fmax(self.before_text - reasoning, 0) * ~is_sure
        too_many = np.where(np.isfinite(self._text), self._unexplained + undeclared, 0)
        # Two more chunks than tokens may be ones without text, or filler.
        shown = np.where(np.isnan(self._text), count - 2, self._text)
        shown = np.where(shown > count, np.fmax(count, shown * (1 - _RECOUNT_SHARE)), shown)
        too_few = np.fmax(shown - got, 0) * ~is_sure
        # Some APIs leave the reasoning out of the count.
        is_left_out = ~(rows["first_answer_s"] > rows["first_token_s"]) & (self.before_text == 0)
        left_out = np.where(is_left_out & (got - np.fmax(self._text, count) < 2), reasoning, 0)
        wrong = np.nan_to_num(too_many + too_few + left_out)
        if wrong[known].sum() <= _COUNT_SHARE * got[known].sum():
            return None
        off = known & (wrong > 0)
        cause = (
            f"The server counted {median(got[off]):.6g} tokens in replies that seem to have had "
            f"{median((np.fmax(self._text, count) + left_out)[off]):.6g}."
        )
        may_be_hidden = (too_many + left_out)[off].any()
        spoiled = [OUTPUT_TOKENS, *["ttft_ms"] * int(may_be_hidden)]
        if (is_sure & (self._unexplained > 0))[off].any():  # they may have been cut short
            spoiled += ["e2e_ms", DURATION, WINDOW]
        return Problem.MISCOUNTED.found(cause, spoils=spoiled)

    def _badly_estimated(self) -> Finding | None:
        evidence, rows = self._evidence, self._evidence.rows
        asked, got = rows["asked_output_tokens"], rows["output_tokens"]
        known = evidence.good & evidence.at_limit & (rows["tokens_estimated"] == 1)
        known &= np.isfinite(asked - got)
        if (asked - got)[known].sum() <= 2 * _COUNT_SHARE * asked[known].sum():
            return None
        return Problem.MISCOUNTED.found(
            f"The server sent no usage, and replies that ran to their limit of "
            f"{asked[known].mean():.0f} tokens had text for only {got[known].mean():.0f}.",
            Problem.TOKENS_ESTIMATED.remedy,
            [OUTPUT_TOKENS, "ttft_ms"],
        )


def _filled(counted: Floats, scale: Floats, wanted: Flags) -> Floats:
    """Where a count is wanted and missing, the usual one in proportion to `scale`."""
    usual = median((counted / scale)[wanted])
    return np.where(np.isnan(counted) & wanted, usual * scale, counted)
