"""Puts the checks together: a point's findings, its steady figures and its SLO's outcome."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from infersweep.audit import mix
from infersweep.audit.delivery import delivery_by_statistics, delivery_findings
from infersweep.audit.evidence import Evidence
from infersweep.audit.interruption import interruption
from infersweep.audit.limits import Limits
from infersweep.audit.overload import overload
from infersweep.audit.pacing import pacing_findings
from infersweep.audit.routing import uneven_routing
from infersweep.audit.sampled import sampling, timed_part
from infersweep.audit.slo import attainment, goodput, within_limits
from infersweep.audit.steady import SteadyWindow, steady_window
from infersweep.audit.stuck import stuck_requests
from infersweep.audit.tokens import TokenAccount
from infersweep.audit.workload import workload_findings
from infersweep.config.judging import Slo
from infersweep.model.figures import point_values, withheld
from infersweep.model.findings import Finding, Problem
from infersweep.model.judgement import Attainment, Judgement
from infersweep.model.metric import STEADY
from infersweep.model.metrics import METRICS
from infersweep.model.records import PointRecord, Validity
from infersweep.model.samples import Samples, read_samples
from infersweep.model.summary import commonest_error

_FROM_RECORD = {Problem.ERRORS.code, Problem.UNEVEN_ROUTING.code}
# What is worked out anew from the samples. Other stored findings, such as the observers', stay.
_FROM_SAMPLES = {
    problem.code
    for problem in (
        Problem.BUFFERED,
        Problem.CLIENT_SATURATED,
        Problem.EXTRA_CHUNKS,
        Problem.FEW_SAMPLES,
        Problem.HIDDEN_TOKENS,
        Problem.INTERRUPTED,
        Problem.LOAD_NOT_REACHED,
        Problem.LONG_OUTPUTS,
        Problem.MISCOUNTED,
        Problem.OVERLOADED,
        Problem.PARTS_LEFT_OUT,
        Problem.PROMPT_LENGTH,
        Problem.SHORT_OUTPUTS,
        Problem.STUCK_REQUESTS,
        Problem.TOKENS_ESTIMATED,
        Problem.TOO_SHORT,
        Problem.WARM_CACHE,
        Problem.WARMUP_FAILED,
    )
}


def judge_stored(record: PointRecord, folder: Path, limits: Limits) -> Judgement:
    """`folder` holds the point's samples, if it has any that can be read."""
    samples = None
    with suppress(pa.ArrowException, OSError):
        samples = read_samples(folder)
    return judge(record, samples, limits)


@np.errstate(all="ignore")  # NaN stands for what is unknown, and passes through every sum
def judge(record: PointRecord, samples: pa.Table | None, limits: Limits) -> Judgement:
    rows = Samples(samples) if samples is not None else None
    evidence = Evidence(record, rows, limits) if rows and rows.succeeded.any() else None
    window = steady_window(evidence) if evidence else None
    found = filter(None, _findings(record, evidence, window, limits))
    findings = list({(finding.code, finding.message): finding for finding in found}.values())
    if record.view.load.mix:
        return _judged_mix(record, rows, evidence, window, findings, limits)
    return _judged(record, rows, evidence, window, findings, limits)


def _judged_mix(
    record: PointRecord,
    rows: Samples | None,
    evidence: Evidence | None,
    window: SteadyWindow | None,
    shared: list[Finding],
    limits: Limits,
) -> Judgement:
    """`shared` are the findings about the load as a whole, which hold for each class too."""
    classes = evidence.classes if evidence else {}
    windows = {name: window and window.of(chosen, own) for name, (chosen, own) in classes.items()}
    found = mix.naming_classes(
        {name: _class_findings(own, windows[name]) for name, (_, own) in classes.items()}
    )
    judged, generating = {}, {name for name, (_, own) in classes.items() if _has_tokens(own)}
    for name, (_, own) in classes.items():
        findings = shared + found[name]
        # A limit that no class can be held to stays, and leaves the outcome unknown.
        own_limits = limits.of_class(name, has_tokens=name in generating or not generating)
        part = _judged(own.record, own.rows, own, windows[name], findings, own_limits)
        audited = own.record.model_copy(update={"validity": Validity.of(findings)})
        judged[name] = replace(part, values=point_values(audited) | part.values)
    findings = [*mix.on_every_class(shared, classes), *mix.of_the_whole(found)]
    whole = _judged(record, rows, evidence, window, findings, limits.of_whole_mix())
    requests = {name: own.record.requests for name, (_, own) in classes.items()}
    return mix.combined(whole, judged, requests, generating)


def _has_tokens(evidence: Evidence) -> bool:
    """It goes by the replies, since a whole request names its own API."""
    return evidence.rows.generates if evidence.good.any() else evidence.load.generates


def _class_findings(evidence: Evidence, window: SteadyWindow | None) -> list[Finding]:
    errors = _errors(evidence.record, evidence, evidence.limits)
    others = _of_requests(evidence, window) if evidence.good.any() else ()
    return list(filter(None, [errors, *others]))


def _judged(
    record: PointRecord,
    rows: Samples | None,
    evidence: Evidence | None,
    window: SteadyWindow | None,
    findings: list[Finding],
    limits: Limits,
) -> Judgement:
    judged = record.model_copy(update={"validity": Validity.of(findings)})
    whole, values = point_values(judged, gpu_hour=1), dict[str, float]()
    if evidence and window:
        steady = record.model_copy(update={"metrics": window.metrics(evidence)})
        steady.validity = Validity.of([])  # the window has its own reasons to withhold a figure
        within = point_values(steady, gpu_hour=1)
        values = {STEADY + name: within[name] for name in within if METRICS[name].steady}
    slo = steady_slo = None
    if limits.slo:
        timed = rows if rows and rows.has_times else None
        failed = bool(record.requests.failed)
        slo = attainment(limits.slo, whole, findings, timed, has_failures=failed)
        if timed and (kept := within_limits(limits.slo, findings, timed)) is not None:
            values["slo_attainment"] = float(kept.mean())
            values |= goodput(timed, kept.astype(np.float64), record.metrics.duration_s)
        if timed and window:
            steady_slo = _steady_slo(limits.slo, findings, timed, window, values)
    reasons = withheld(findings)
    values = {name: value for name, value in values.items() if name not in reasons}
    return Judgement(
        valid=judged.validity.valid and bool(whole or values or not reasons),
        findings=findings,
        values=values,
        window_s=(window.begin, window.end) if window else None,
        slo=slo,
        steady_slo=steady_slo,
    )


def _steady_slo(
    slo: Slo, findings: list[Finding], rows: Samples, window: SteadyWindow, values: dict[str, float]
) -> Attainment:
    """Adds the steady goodput to `values`."""
    if (kept := within_limits(slo, findings, rows, STEADY)) is not None:
        # The opening wave's requests lend the window tokens, but not their latencies.
        share = float(kept[window.requests].mean())
        counted = np.where(window.requests, kept, share) * window.shares
        rates = goodput(rows, counted, window.duration_s) | {"slo_attainment": share}
        values |= {STEADY + name: value for name, value in rates.items()}
    return attainment(slo, values, findings, rows.select(window.requests), prefix=STEADY)


def _findings(
    record: PointRecord, evidence: Evidence | None, window: SteadyWindow | None, limits: Limits
) -> Iterator[Finding | None]:
    stored = record.validity.findings
    yield interruption(record)
    yield _errors(record, evidence, limits)
    yield uneven_routing(record)
    stored = [each for each in stored if each.code not in _FROM_RECORD]
    if evidence is None:
        yield from stored
        yield None if Problem.BUFFERED.among(stored) else delivery_by_statistics(record.metrics)
        return
    # What another tool was asked to send is not known well enough to check.
    pacing = [] if record.imported else [*filter(None, pacing_findings(evidence, window))]
    yield from mix.shares_missed(evidence) if evidence.classes else _of_requests(evidence, window)
    yield from pacing
    yield stuck_requests(evidence, window)
    # With no cap, a client that fell behind says nothing of the server.
    if evidence.load.concurrency or not Problem.LOAD_NOT_REACHED.among(pacing):
        yield overload(evidence)
    yield from (each for each in stored if record.imported or each.code not in _FROM_SAMPLES)


def _of_requests(evidence: Evidence, window: SteadyWindow | None) -> Iterator[Finding | None]:
    """These checks set a request against the typical one, so in a mix each class has its own."""
    if not evidence.record.imported:
        yield from workload_findings(evidence)
    yield sampling(evidence, window)
    timed, timed_window = timed_part(evidence, window)
    tokens = TokenAccount(timed)
    yield from tokens.findings()
    yield from delivery_findings(timed, tokens, timed_window)


def _errors(record: PointRecord, evidence: Evidence | None, limits: Limits) -> Finding | None:
    failed, attempted = record.requests.failed, record.requests.attempted
    stored = next((f for f in record.validity.findings if f.code == Problem.ERRORS.code), None)
    if not failed or not attempted:
        return stored
    if failed / attempted <= limits.error_rate_for(record.view.load):
        return None
    if stored and record.imported:
        return stored
    is_known = evidence and not evidence.good.all()
    cause = (
        f", most often with {commonest_error(evidence.rows.table)}" if evidence and is_known else ""
    )
    return Problem.ERRORS.found(f"{failed} of {attempted} requests failed{cause}.")
