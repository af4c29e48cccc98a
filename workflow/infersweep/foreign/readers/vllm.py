"""`vllm bench serve` and `vllm bench throughput`, and the scripts that they grew out of."""

from typing import Any

from infersweep.foreign.readers.documents import count, number, text
from infersweep.foreign.readers.flat import serving_metrics, take_details
from infersweep.foreign.readers.run import ForeignRun, Refused, counted
from infersweep.load.measurement import Metrics

EMPTY_CHUNK = {"ttft_ms": "ends at the first chunk with choices, even an empty one"}
THROUGHPUT_TOOL = "vllm bench throughput"


def matches_serve(document: dict[str, Any]) -> bool:
    return {"completed", "duration", "total_input_tokens"} <= document.keys()


def read_serve(document: dict[str, Any]) -> ForeignRun:
    succeeded, sent = count(document, "completed"), count(document, "num_prompts")
    failed = count(document, "failed")
    if failed is None and sent is not None and succeeded is not None:
        if succeeded > sent:
            raise Refused(f"completed ({succeeded}) is above num_prompts ({sent})")
        failed = sent - succeeded
    rate, burstiness = number(document, "request_rate"), number(document, "burstiness")
    is_gamma = bool(rate) and burstiness not in (None, 1)
    api = text(document, "endpoint_type", "backend")
    settings = {
        "server.model": text(document, "model_id"),
        "load.client": "vllm-bench",
        "load.endpoint": api and ("chat" if "chat" in api else "completions"),
        "load.concurrency": count(document, "max_concurrency"),
        "load.rate": rate,
        "load.arrival": "gamma" if is_gamma else None,
        "load.burstiness": burstiness if is_gamma else None,
        "load.requests": sent,
    }
    metrics = serving_metrics(document, e2e="e2el_ms")
    run = ForeignRun("vllm bench serve", document, settings, counted(succeeded, failed), metrics)
    run.unlike |= EMPTY_CHUNK
    take_details(run)
    return run


def matches_throughput(document: dict[str, Any]) -> bool:
    return {"elapsed_time", "num_requests", "total_num_tokens"} <= document.keys()


def read_throughput(document: dict[str, Any]) -> ForeignRun:
    requests = count(document, "num_requests")
    return ForeignRun(
        THROUGHPUT_TOOL,
        document,
        {
            "server.engine": "vllm",
            "server.model": text(document, "model_id"),
            "load.client": "offline",
            "load.requests": requests,
        },
        counted(requests, 0),
        Metrics(duration_s=number(document, "elapsed_time")),
        notes=["Its tokens_per_second counts prompt tokens too, so it is total_tokens_per_s."],
        total_tokens=count(document, "total_num_tokens"),
    )
