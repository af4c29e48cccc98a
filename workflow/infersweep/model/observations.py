"""What is recorded beside a load."""

from pydantic import BaseModel, Field


class Observations(BaseModel, defer_build=True):
    """The summaries. Time series lie in the point's folder, in SERIES_FILE."""

    # queue_length_mean, queue_length_max, kv_cache_use_mean, kv_cache_use_max,
    # prefix_cache_hit_rate, speculation_acceptance_rate, kv_transfers, gpu_use_mean,
    # gpu_power_w_mean, energy_j. Shares run from 0 to 1; what wasn't seen is left out.
    headline: dict[str, float] = Field(default_factory=dict)
    # observer -> source (a process, a GPU, a stage) -> figure, with its unit in its name
    details: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)  # label -> path from the point's folder
    not_captured: dict[str, str] = Field(default_factory=dict)  # observer -> why


# [{"name": "queue_length", "source": "decode-0", "unit": "requests", "t_s": [], "values": []}]
SERIES_FILE = "series.json"
