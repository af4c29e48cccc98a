"""Tells whether the server did the work that was asked: no more, no less, and not from a cache."""

from collections.abc import Iterator

import numpy as np

from infersweep.audit.dataset import rows_ran_out
from infersweep.audit.delivery import TEXTLESS_REMEDY
from infersweep.audit.evidence import Evidence
from infersweep.audit.sessions import has_sessions
from infersweep.engines import ENGINES
from infersweep.model.findings import Finding, Problem

_ENOUGH_SAMPLES = 10
_SHORTFALL_SHARE = 0.02
_TEXTLESS_SHARE = 0.1
_DRIFT_SHARE, _DRIFT_FLOOR_TOKENS = 0.02, 1
_CACHED_SHARE = 0.1
_CACHED_FLOOR_TOKENS = 4  # a BOS token, or first words that are alike by chance
_REUSED_SHARE = 0.02  # with more prompts sent before, a cold point is not cold
_UNEXPLAINED_HITS_SHARE = 0.25


def workload_findings(evidence: Evidence) -> Iterator[Finding | None]:
    yield _broken_off(evidence) or _short_outputs(evidence)
    yield _prompt_length(evidence)
    yield _prompts_reused(evidence) or _cached_tokens(evidence) or _cache_hits(evidence)
    yield _parts_left_out(evidence)
    yield _warmup_failed(evidence)
    yield _tokens_estimated(evidence)
    yield rows_ran_out(evidence.facts) or _few_samples(evidence) or _textless_replies(evidence)
    yield _load_unobserved(evidence)


def _short_outputs(evidence: Evidence) -> Finding | None:
    if not evidence.load.ignore_eos:
        return None
    rows = evidence.rows
    asked, got = rows["asked_output_tokens"], rows["output_tokens"]
    # An estimate can fall short of a reply that the server says it ran to the limit.
    known = evidence.good & np.isfinite(asked - got)
    known &= ~((rows["tokens_estimated"] == 1) & evidence.at_limit)
    asked, got = asked[known], got[known]
    if np.maximum(asked - got, 0).sum() <= _SHORTFALL_SHARE * asked.sum():
        return None
    return Problem.SHORT_OUTPUTS.found(
        f"Replies averaged {got.mean():.1f} tokens where {asked.mean():.1f} were asked. Either "
        "prompt and output overflow the server's context, or it doesn't honour ignore_eos."
    )


def _prompt_length(evidence: Evidence) -> Finding | None:
    asked, got = evidence.rows["asked_input_tokens"], evidence.rows["input_tokens"]
    known = evidence.good & evidence.opening & np.isfinite(asked - got)
    if not known.any():
        return None
    asked, got = asked[known], got[known]
    # Only the model knows how many tokens an image takes.
    most = np.inf if evidence.load.images else evidence.template_tokens
    template = np.clip(np.median(got - asked), 0, most)
    drift = got - asked - template
    # A template's share varies with the messages in a prompt, so only the balance counts.
    off = abs(drift.mean()) if evidence.template_tokens else np.abs(drift).mean()
    floor = _DRIFT_FLOOR_TOKENS if evidence.load.dataset == "random" or not template else template
    if off <= max(floor, _DRIFT_SHARE * asked.mean()):
        return None
    remedy = Problem.PROMPT_LENGTH.remedy
    if evidence.has_chat_template:
        remedy += " If its chat template is that long, raise load.max_template_tokens."
    return Problem.PROMPT_LENGTH.found(
        f"The server counted {got.mean():.1f} tokens per prompt where {asked.mean():.1f} were "
        "asked.",
        remedy,
    )


def _prompts_reused(evidence: Evidence) -> Finding | None:
    load, facts, attempted = evidence.load, evidence.facts, len(evidence.good)
    if load.prefix_cache == "warm" or facts.get("prompts_reused", 0) <= _REUSED_SHARE * attempted:
        return None
    remedy = "Remove load.verbatim, or use a larger dataset." if load.verbatim else None
    if load.whole_requests:
        remedy = "Send no more requests than there are rows, and set server.restart: point."
    if facts.get("prompts_ran_out"):
        remedy = "The client ran out of prompts; set load.requests in place of load.duration_s."
    return Problem.WARM_CACHE.found(
        f"{facts['prompts_reused']} of {attempted} prompts had been sent to this server before, "
        "and its cache was not emptied in between.",
        remedy,
    )


def _shares_on_purpose(evidence: Evidence) -> bool:
    load, layout = evidence.load, evidence.facts.get("dataset_format")
    is_recorded = load.whole_requests or layout in ("mooncake", "bailian", "agent")
    return load.prefix_cache == "warm" or is_recorded


def _cached_tokens(evidence: Evidence) -> Finding | None:
    server = evidence.record.view.server
    engine = ENGINES.get(server.engine or "")
    if _shares_on_purpose(evidence) or (
        server.roles and engine and engine.counts_transfers_as_cached
    ):
        return None
    cached, prompt = evidence.rows["cached_tokens"], evidence.rows["input_tokens"]
    known = evidence.good & evidence.opening & np.isfinite(prompt - cached)
    expected = (evidence.load.prefix_tokens or 0) + evidence.template_tokens + _CACHED_FLOOR_TOKENS
    if np.maximum(cached[known] - expected, 0).sum() <= _CACHED_SHARE * prompt[known].sum():
        return None
    return Problem.WARM_CACHE.found(
        f"The server found {cached[known].sum() / prompt[known].sum():.0%} of the prompt tokens "
        "in its cache, which was meant to be cold.",
        "Restart it (server.restart: point), pick another load.seed, or declare "
        "load.prefix_cache: warm.",
    )


def _cache_hits(evidence: Evidence) -> Finding | None:
    """A server that we didn't start may have seen the prompts before, as its metrics then show."""
    record, load = evidence.record, evidence.load
    rate, tokens = (
        record.observed.headline.get("prefix_cache_hit_rate"),
        record.metrics.input_tokens,
    )
    engine = ENGINES.get(record.view.server.engine or "")
    if not (rate and tokens and engine) or engine.starts_server:
        return None
    if (
        _shares_on_purpose(evidence)
        or (load.turns or 1) > 1
        or load.verbatim
        or has_sessions(evidence)
    ):
        return None
    shared = (load.prefix_tokens or 0) + evidence.template_tokens
    if rate - shared * evidence.good.sum() / tokens <= _UNEXPLAINED_HITS_SHARE:
        return None
    return Problem.WARM_CACHE.found(
        f"The server found {rate:.0%} of the prompt tokens in its cache, so it had seen these "
        "prompts, or serves others too.",
        "Restart it, or choose another load.seed.",
    )


def _parts_left_out(evidence: Evidence) -> Finding | None:
    if not (cut := evidence.facts.get("rows_cut")):
        return None
    counts = ", ".join(f"{part} in {rows}" for part, rows in cut.items())
    return Problem.PARTS_LEFT_OUT.found(
        f"Only the rows' text was sent. Of the dataset's rows, this left out {counts}."
    )


def _warmup_failed(evidence: Evidence) -> Finding | None:
    if not (failed := evidence.facts.get("warmup_failed")):
        return None
    return Problem.WARMUP_FAILED.found(
        f"{failed} of the requests that were sent beforehand failed, so the first measured ones "
        "may have met a cold server."
    )


def _tokens_estimated(evidence: Evidence) -> Finding | None:
    if evidence.metrics.output_tokens is None and evidence.rows.generates:
        return Problem.TOKENS_ESTIMATED.found(
            f"The server sent {evidence.load.client} no usage counts, so the figures per token are "
            "missing and the lengths unchecked.",
            "Turn on usage reporting, or use `builtin`.",
        )
    if not (count := int((evidence.rows["tokens_estimated"][evidence.good] == 1).sum())):
        return None
    return Problem.TOKENS_ESTIMATED.found(
        f"{count} of {evidence.good.sum()} replies came without the server's usage counts, so the "
        "client counted their tokens itself."
    )


def _broken_off(evidence: Evidence) -> Finding | None:
    """A gateway that loses its upstream may still close the stream as if it were whole."""
    has_reason = np.array([bool(reason) for reason in evidence.finish_reasons], np.bool_)
    has_usage = evidence.rows["tokens_estimated"] != 1
    cut, good = evidence.good & ~has_reason & ~has_usage, evidence.good
    limit = evidence.limits.error_rate_for(evidence.load)
    if cut.sum() <= limit * len(good) or not (good & has_reason & has_usage).any():
        return None
    return Problem.SHORT_OUTPUTS.found(
        f"{cut.sum()} of {good.sum()} replies ended without the finish reason and the usage that "
        "the others had, so they were broken off.",
        "See the logs of the server, and of whatever stands before it.",
    )


def _few_samples(evidence: Evidence) -> Finding | None:
    if (count := int(evidence.good.sum())) >= _ENOUGH_SAMPLES:
        return None
    return Problem.FEW_SAMPLES.found(
        f"Only {count} requests succeeded, so the percentiles say little."
    )


def _textless_replies(evidence: Evidence) -> Finding | None:
    good = evidence.good
    textless = np.isfinite(evidence.rows["ended_s"]) & np.isnan(evidence.rows["last_token_s"])
    if (count := int(textless[good].sum())) <= _TEXTLESS_SHARE * good.sum():
        return None
    return Problem.FEW_SAMPLES.found(
        f"{count} of {good.sum()} replies had tokens but no text, so the latencies leave them out.",
        TEXTLESS_REMEDY,
    )


def _load_unobserved(evidence: Evidence) -> Finding | None:
    if evidence.facts.get("load_observed") is not False:
        return None
    return Problem.OBSERVATION.found(
        f"{evidence.load.client}'s log never said that the load began, so nothing was observed "
        "beside it.",
        "Use the release that is pinned in envs/, at its usual log level.",
    )
