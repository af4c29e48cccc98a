"""Measures one point with an outside client, and recomputes its figures in our definitions."""

import hashlib
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from infersweep.config.load import Load
from infersweep.errors import MeasurementError
from infersweep.launch.observation import Finding
from infersweep.load.audit import audit
from infersweep.load.client import LoadJob
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.outside import OutsideClient
from infersweep.load.clients.prelude import Prelude
from infersweep.load.clients.prompts import draw_prompts, write_tokenizer
from infersweep.load.clients.replies import as_samples
from infersweep.load.clients.running import Finished, package_version, run_to_end, scrub_files
from infersweep.load.findings import REUSED_SHARE, as_findings, rows_ran_out
from infersweep.load.measurement import Measurement, Metrics
from infersweep.load.samples import write_samples
from infersweep.load.summary import summarize
from infersweep.load.workloads.workload import Workload
from infersweep.secrecy import redact

_WIND_DOWN_S = 60


def measure(client: OutsideClient, job: LoadJob, prelude: Prelude) -> Measurement:
    assert job.session is not None
    load, call = job.load, Call.of(job)
    client.describe(job)  # refuses before the warm-up what this server's dialect rules out
    workload = Workload(load, job.tokenizer, job.repeat)
    facts: dict[str, Any] = {"tokenizer": job.tokenizer, "prefix_cache": load.prefix_cache}
    token_s = prelude.warm_up(job, workload)
    prompts = draw_prompts(workload, load, token_s, job.checkpoint)
    facts["cache_reset"] = prelude.set_cache(job, prompts)
    if prelude.failed:
        facts["warmup_failed"] = prelude.failed
    sent = prompts
    try:
        finished = _run(client, job, prompts)
        with finished.reading(job.folder / client.result_file):
            report = client.read(call, prompts)
        if not call.requests:  # it went through them in order, and perhaps round again
            sent = [prompts[number % len(prompts)] for number in range(len(report.replies))]
    except MeasurementError as error:
        if error.kind == "client_crashed":
            _raise_if_all_failed(client, call, prompts)
        raise
    finally:
        laps = (sent[: len(prompts)], sent[len(prompts) :])
        facts["prompts_reused"] = sum(prelude.note_sent(job, workload, lap) for lap in laps)
    samples = as_samples(report.replies, load.request_timeout_s)
    write_samples(samples, job.folder)
    requests, metrics = summarize(samples, report.duration_s)
    metrics.e2e_ms = report.e2e_ms or metrics.e2e_ms
    # How many requests a duration takes depends on the server; the first wave doesn't.
    digested = prompts if call.requests else prompts[: load.concurrency]
    facts |= {
        **workload.facts(min(len(sent), len(prompts))),
        "prompts_sha256": hashlib.sha256(b"".join(p.fingerprint for p in digested)).hexdigest(),
        "request_fields": redact(call.body),
        "unlike_metrics": dict(report.unlike_metrics),
        "load_observed": finished.saw_load,
        **report.notes,
    }
    found = [
        *audit(_as_audited(load, workload), samples, requests, metrics),
        *_findings(call, facts, metrics, len(report.replies), len(sent) > len(prompts)),
    ]
    return Measurement(
        requests=requests,
        metrics=metrics,
        findings=list({each.code: each for each in found}.values()),  # the later knows the cause
        workload=facts,
        commands=[finished.command],
        client_version=package_version(job.session, client.package),
    )


def _run(client: OutsideClient, job: LoadJob, prompts: Sequence[Prompt]) -> Finished:
    assert job.session is not None
    call, deadline = Call.of(job), math.inf

    @contextmanager
    def window() -> Iterator[None]:
        nonlocal deadline
        deadline = time.monotonic() + _longest_load_s(job.load, call.requests)
        with job.window():
            yield
        deadline = math.inf

    def checkpoint() -> None:
        job.checkpoint()
        if time.monotonic() > deadline:
            raise MeasurementError(
                "timeout", f"{job.load.client} waited for replies past load.request_timeout_s"
            )

    try:
        write_tokenizer(job.tokenizer, Path(call.tokenizer))
        client.write_files(call, prompts)
        (process,) = client.describe(job)
        return run_to_end(process, job.session, job.folder, checkpoint, client.marks, window)
    finally:
        # These are large, and the settings make them again.
        shutil.rmtree(call.tokenizer, ignore_errors=True)
        for file in (call.prompts_file, *map(job.folder.joinpath, client.bulky_files)):
            file.unlink(missing_ok=True)
        scrub_files(job.folder, [call.endpoint.api_key, *job.secrets])


def _raise_if_all_failed(client: OutsideClient, call: Call, prompts: Sequence[Prompt]) -> None:
    """aiperf exits with 1 then, and its records tell the cause better than its status does."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if replies := client.read(call, prompts).replies:
            summarize(as_samples(replies, call.load.request_timeout_s))


def _longest_load_s(load: Load, requests: int | None) -> float:
    """With every request at its time limit. The clients themselves would wait for six hours."""
    waves = math.ceil(requests / (load.concurrency or requests)) if requests else 1
    sending_s = 3 * requests / load.rate if requests and load.rate else load.duration_s or 0
    return sending_s + waves * load.request_timeout_s + _WIND_DOWN_S


def _as_audited(load: Load, workload: Workload) -> Load:
    """A trace's prompts share blocks on purpose."""
    return load.model_copy(update={"prefix_cache": "warm"}) if workload.is_trace else load


def _findings(
    call: Call, facts: dict[str, Any], metrics: Metrics, reported: int, wrapped: bool
) -> list[Finding]:
    load, reused = call.load, facts["prompts_reused"]
    found = {"few_samples": rows_ran_out(facts)}
    if call.requests and reported != call.requests:
        found["load_not_reached"] = (
            f"{load.client} reported {reported} of {call.requests} requests. See its log."
        )
    if load.prefix_cache == "cold" and reused > REUSED_SHARE * reported:
        remedy = "Remove load.verbatim, or set server.restart: point"
        if wrapped:
            remedy = "The client ran out of prompts; set load.requests in place of load.duration_s"
        found["warm_cache"] = (
            f"{reused} of {reported} prompts had been sent to this server before. {remedy}."
        )
    if metrics.output_tokens is None:
        found["tokens_estimated"] = (
            f"The server sent {load.client} no usage counts, so the figures per token are missing "
            "and the lengths unchecked. Turn on usage reporting, or use `builtin`."
        )
    if not facts["load_observed"]:
        found["observation"] = (
            f"{load.client}'s log never said that the load began, so nothing was observed beside "
            "it. Use the release that is pinned in envs/, at its usual log level."
        )
    return as_findings(found)
