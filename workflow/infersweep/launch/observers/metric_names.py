"""What each engine calls the figures that are read from `/metrics`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean


@dataclass(frozen=True)
class Gauge:
    metric: str
    combine: Callable[[Iterable[float]], float] = sum  # over its labels
    scale: float = 1


@dataclass(frozen=True)
class Vocabulary:
    """Each table maps our name to theirs."""

    prefix: str  # a scrape that holds this speaks it
    gauges: dict[str, Gauge] = field(default_factory=dict)
    counters: dict[str, str] = field(default_factory=dict)
    # Histograms, in seconds or, with `_ms`, milliseconds. `{stage}` stands for that label.
    stages: dict[str, str] = field(default_factory=dict)
    absent_until_raised: tuple[str, ...] = ()  # counters whose absence means 0


def _vllm_stages(prefix: str) -> dict[str, str]:
    return {
        "queue": f"{prefix}request_queue_time_seconds",
        "prefill": f"{prefix}request_prefill_time_seconds",
        "decode": f"{prefix}request_decode_time_seconds",
        "ttft": f"{prefix}time_to_first_token_seconds",
        "e2e": f"{prefix}e2e_request_latency_seconds",
    }


def _vllm_gauges(prefix: str, kv_cache_use: str = "kv_cache_usage_perc") -> dict[str, Gauge]:
    return {
        "queue_length": Gauge(f"{prefix}num_requests_waiting"),
        "running": Gauge(f"{prefix}num_requests_running"),
        "kv_cache_use": Gauge(prefix + kv_cache_use, fmean),
    }


VLLM = Vocabulary(
    "vllm:",
    gauges=_vllm_gauges("vllm:"),
    counters={
        "prompt_tokens": "vllm:prompt_tokens_total",
        "output_tokens": "vllm:generation_tokens_total",
        "prefix_cache_queries": "vllm:prefix_cache_queries_total",
        "prefix_cache_hits": "vllm:prefix_cache_hits_total",
        "drafts": "vllm:spec_decode_num_drafts_total",
        "draft_tokens": "vllm:spec_decode_num_draft_tokens_total",
        "accepted_tokens": "vllm:spec_decode_num_accepted_tokens_total",
        "preemptions": "vllm:num_preemptions_total",
        "kv_transfers": "vllm:nixl_xfer_time_seconds_count",
        "kv_transfer_bytes": "vllm:nixl_bytes_transferred_sum",
        "kv_transfers_failed": "vllm:nixl_num_failed_transfers_total",
    },
    stages=_vllm_stages("vllm:")
    | {"itl": "vllm:inter_token_latency_seconds", "kv_transfer": "vllm:nixl_xfer_time_seconds"},
)

SGLANG = Vocabulary(
    "sglang:",
    gauges={
        "queue_length": Gauge("sglang:num_queue_reqs"),
        "running": Gauge("sglang:num_running_reqs"),
        "kv_cache_use": Gauge("sglang:token_usage", fmean),
        "batch_acceptance_rate": Gauge("sglang:spec_accept_rate", fmean),
    },
    counters={
        "prompt_tokens": "sglang:prompt_tokens_total",
        "output_tokens": "sglang:generation_tokens_total",
        "prefix_cache_queries": "sglang:prompt_tokens_total",
        "prefix_cache_hits": "sglang:cached_tokens_total",
        "preemptions": "sglang:num_retracted_requests_total",
        "kv_transfers": "sglang:kv_transfer_latency_ms_count",
        "kv_transfers_failed": "sglang:num_transfer_failed_reqs_total",
    },
    stages={
        "queue": "sglang:queue_time_seconds",
        "ttft": "sglang:time_to_first_token_seconds",
        "itl": "sglang:inter_token_latency_seconds",
        "e2e": "sglang:e2e_request_latency_seconds",
        "kv_transfer": "sglang:kv_transfer_latency_ms",
    },
    absent_until_raised=("prefix_cache_hits",),
)

TRTLLM = Vocabulary(
    "trtllm_",
    gauges=_vllm_gauges("trtllm_", "kv_cache_utilization"),
    counters={
        "prompt_tokens": "trtllm_prompt_tokens_total",
        "output_tokens": "trtllm_generation_tokens_total",
        "prefix_cache_queries": "trtllm_prompt_tokens_total",
        "prefix_cache_hits": "trtllm_prompt_cached_tokens_total",
        "draft_tokens": "trtllm_spec_decode_num_draft_tokens_total",
        "accepted_tokens": "trtllm_spec_decode_num_accepted_tokens_total",
        "kv_transfers": "trtllm_kv_transfer_success_total",
    },
    stages=_vllm_stages("trtllm_"),
)

LLAMACPP = Vocabulary(
    "llamacpp:",
    gauges={
        "queue_length": Gauge("llamacpp:requests_deferred"),
        "running": Gauge("llamacpp:requests_processing"),
    },
    counters={
        "prompt_tokens": "llamacpp:prompt_tokens_total",
        "output_tokens": "llamacpp:tokens_predicted_total",
    },
)

SIM = Vocabulary(
    "sim:",
    gauges=_vllm_gauges("sim:"),
    counters={
        "prefix_cache_queries": "sim:prefix_cache_queries_total",
        "prefix_cache_hits": "sim:prefix_cache_hits_total",
        "kv_transfers": "sim:kv_transfers_total",
    },
)

DYNAMO = Vocabulary(
    "dynamo_",
    gauges={
        "kv_cache_use": Gauge("dynamo_component_gpu_cache_usage_percent", fmean),
        "worker_in_flight": Gauge("dynamo_component_inflight_requests"),
        "frontend_queue": Gauge("dynamo_frontend_queued_requests"),
        "frontend_in_flight": Gauge("dynamo_frontend_inflight_requests"),
        "request_plane_in_flight": Gauge("dynamo_request_plane_inflight_requests"),
        "runtime_busy": Gauge("dynamo_tokio_worker_busy_ratio", fmean, scale=0.001),
        "runtime_tasks": Gauge("dynamo_tokio_alive_tasks"),
        "runtime_queue": Gauge("dynamo_tokio_global_queue_depth"),
        "runtime_blocking_queue": Gauge("dynamo_tokio_blocking_queue_depth"),
    },
    counters={
        "frontend_prompt_tokens": "dynamo_frontend_input_sequence_tokens_sum",
        "frontend_cached_tokens": "dynamo_frontend_cached_tokens_sum",
        "frontend_cache_reports": "dynamo_frontend_cached_tokens_count",
        "frontend_output_tokens": "dynamo_frontend_output_tokens_total",
        "event_loop_stalls": "dynamo_frontend_event_loop_stall_total",
        "transport_errors": "dynamo_transport_tcp_errors_total",
    },
    stages={
        "{stage}": "dynamo_frontend_stage_duration_seconds",
        "template": "dynamo_frontend_template_seconds",
        "tokenize": "dynamo_frontend_tokenize_seconds",
        "request_plane_queue": "dynamo_request_plane_queue_seconds",
        "request_plane_send": "dynamo_request_plane_send_seconds",
        "request_plane_first_reply": "dynamo_request_plane_roundtrip_ttft_seconds",
        "event_loop_delay": "dynamo_frontend_event_loop_delay_seconds",
        "worker_request": "dynamo_component_request_duration_seconds",
        "ttft": "dynamo_frontend_time_to_first_token_seconds",
        "itl": "dynamo_frontend_inter_token_latency_seconds",
        "e2e": "dynamo_frontend_request_duration_seconds",
    },
)

# A Dynamo worker passes its engine's metrics on. Where both have a figure, the later one counts.
VOCABULARIES = (DYNAMO, VLLM, SGLANG, TRTLLM, LLAMACPP, SIM)

UNITS = {
    "kv_cache_use": "share",
    "batch_acceptance_rate": "share",
    "runtime_busy": "share",
    "runtime_tasks": "tasks",
    "runtime_queue": "tasks",
    "runtime_blocking_queue": "tasks",
}  # the other gauges count requests
