"""Catches a warm cache that only the server's metrics show.

A server that we didn't start outlives its launches, so it may have seen a point's prompts before.
"""

from infersweep.config.experiment import PointSettings
from infersweep.launch.observation import Finding, Observations
from infersweep.load.measurement import Measurement

_MOST_UNEXPLAINED_SHARE = 0.25


def unexplained_hits(
    settings: PointSettings, measurement: Measurement, observed: Observations
) -> list[Finding]:
    load, rate = settings.load, observed.headline.get("prefix_cache_hit_rate")
    tokens, requests = measurement.metrics.input_tokens, measurement.requests.succeeded
    shares_on_purpose = load.prefix_cache == "warm" or load.turns > 1 or load.verbatim
    shares_on_purpose |= measurement.workload.get("dataset_format") == "mooncake"
    if settings.server.engine != "external" or not (rate and tokens and requests):
        return []
    if shares_on_purpose or any(found.code == "warm_cache" for found in measurement.findings):
        return []
    shared = load.prefix_tokens + load.max_template_tokens * (load.endpoint == "chat")
    if rate - shared * requests / tokens <= _MOST_UNEXPLAINED_SHARE:
        return []
    message = (
        f"The server found {rate:.0%} of the prompt tokens in its cache, so it had seen these "
        "prompts, or serves others too. Restart it, or choose another load.seed."
    )
    return [Finding(code="warm_cache", message=message)]
