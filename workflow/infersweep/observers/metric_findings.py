"""The thresholds above which a process's metrics deserve a word of advice."""

from collections.abc import Iterator, Mapping

_FEWEST_SCRAPES = 5  # fewer may all fall just as a wave of requests arrives

# figure, the value from which it is reported, and what to say
_FIGURES = (
    (
        "kv_cache_use_max",
        0.98,
        "its KV cache was {:.0%} full, so requests had to wait for room. Give the cache more "
        "memory, or lower the concurrency.",
    ),
    (
        "preemptions",
        1,
        "requests were preempted {:.0f} times and computed again. Give the KV cache more memory, "
        "or lower the batch size.",
    ),
    (
        "kv_transfers_failed",
        1,
        "{:.0f} KV transfers failed. Look in its log, and at the network between the workers.",
    ),
    (
        "transport_errors",
        1,
        "its request plane had {:.0f} TCP errors. Look in the logs for a worker that dropped out.",
    ),
    (
        "runtime_busy_mean",
        0.95,
        "its async runtime was {:.0%} busy, so it may limit the load, not the model. Give it more "
        "CPUs.",
    ),
)

# stage, the mean in milliseconds from which it is reported, and what to say
_STAGES = (
    (
        "preprocess",
        50,
        "templating and tokenizing took {:.0f} ms a request. Try another "
        "`server.tokenizer_backend`, or give it more CPUs.",
    ),
    (
        "request_plane_queue",
        10,
        "requests waited {:.0f} ms to enter the request plane. Give it more CPUs.",
    ),
    (
        "event_loop_delay",
        5,
        "its event loop ran {:.0f} ms late on average, which adds to every latency. Give it CPUs "
        "of its own with `server.router.cpus`.",
    ),
)


def advice_on(
    source: str, figures: Mapping[str, float], stages: Mapping[str, Mapping[str, float]]
) -> Iterator[str]:
    means = {stage: quantiles["mean_ms"] for stage, quantiles in stages.items()}
    for values, thresholds in ((figures, _FIGURES), (means, _STAGES)):
        for name, threshold, message in thresholds:
            if values.get(name, 0) >= threshold:
                yield f"{source}: {message.format(values[name])}"
    queue, running = figures.get("queue_length_mean", 0), figures.get("running_mean", 0)
    if queue >= 1 and queue > running and figures.get("samples", 0) >= _FEWEST_SCRAPES:
        beside = f" while {running:.0f} ran" if "running_mean" in figures else ""
        yield (
            f"{source}: on average {queue:.0f} requests waited{beside}, so TTFT "
            "includes queueing. To avoid that, lower the load or raise the batch size."
        )
