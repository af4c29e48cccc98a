"""The figures that a point can be judged by: their names, units and directions."""

from dataclasses import dataclass
from operator import attrgetter
from typing import get_args

from infersweep.config.judging import Statistic
from infersweep.store.record import PointRecord

STATISTICS: tuple[str, ...] = get_args(Statistic)
LATENCIES = {
    "ttft_ms": "TTFT",
    "tpot_ms": "TPOT",
    "itl_ms": "ITL",
    "e2e_ms": "end-to-end latency",
    "first_answer_ms": "time to the first answer token",
}
# Compared in every scenario, beside the primary metric.
HEADLINE = ("output_tokens_per_s", "ttft_ms.p50", "ttft_ms.p99", "tpot_ms.p50", "e2e_ms.p50")


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    higher_is_better: bool = True
    made_from: str | None = None  # the stored metric that it is derived from

    @property
    def title(self) -> str:
        return f"{self.label[0].upper()}{self.label[1:]} ({self.unit})"

    @property
    def source(self) -> str:
        return self.made_from or self.name.partition(".")[0]


_OUTPUT, _TOTAL = "output_tokens_per_s", "total_tokens_per_s"
METRICS = {
    metric.name: metric
    for metric in (
        Metric(_OUTPUT, "output throughput", "tokens/s"),
        Metric(_TOTAL, "prompt + output throughput", "tokens/s"),
        Metric("requests_per_s", "request throughput", "requests/s"),
        *(
            Metric(f"{name}.{statistic}", f"{label} {statistic}", "ms", False)
            for name, label in LATENCIES.items()
            for statistic in STATISTICS
        ),
        Metric(f"{_OUTPUT}_per_gpu", "output per GPU", "tokens/s", True, _OUTPUT),
        Metric(f"{_TOTAL}_per_gpu", "prompt + output per GPU", "tokens/s", True, _TOTAL),
        Metric("tokens_per_s_per_user", "speed per user", "tokens/s", True, "tpot_ms"),
        Metric("goodput_requests_per_s", "goodput", "requests/s"),
        Metric("goodput_tokens_per_s", "output goodput", "tokens/s"),
        Metric("slo_attainment", "SLO attainment", "%"),
        Metric("cost_per_million_output_tokens", "cost", "per 1M output tokens", False, _OUTPUT),
        Metric("cost_per_million_total_tokens", "cost", "per 1M tokens in all", False, _TOTAL),
        Metric("joules_per_output_token", "energy", "J/output token", False),
        Metric("speculation_acceptance_rate", "speculation acceptance rate", "%"),
        Metric("capacity", "highest load within the SLO", "streams or requests/s"),
    )
}


def point_values(record: PointRecord, gpu_hour: float | None) -> dict[str, float]:
    """Every figure that the record alone gives. What was not measured is left out."""
    metrics = record.metrics
    output, total = metrics.output_tokens_per_s, metrics.total_tokens_per_s
    values = {_OUTPUT: output, _TOTAL: total, "requests_per_s": metrics.requests_per_s}
    for name in LATENCIES:
        values.update(zip(_NAMES[name], _statistics(getattr(metrics, name)), strict=True))
    gpus = record.provenance.gpu_count
    for kind, rate in (("output", output), ("total", total)):
        if gpus and rate is not None:
            values[f"{kind}_tokens_per_s_per_gpu"] = rate / gpus
        if rate and gpu_hour is not None:
            values[f"cost_per_million_{kind}_tokens"] = gpu_hour * (gpus or 1) / 3600 / rate * 1e6
    if metrics.tpot_ms.p50:
        values["tokens_per_s_per_user"] = 1000 / metrics.tpot_ms.p50
    observed = record.observed.headline
    if "energy_j" in observed and metrics.output_tokens:
        values["joules_per_output_token"] = observed["energy_j"] / metrics.output_tokens
    values["speculation_acceptance_rate"] = observed.get("speculation_acceptance_rate")
    return {name: value for name, value in values.items() if value is not None}


def unlike_definitions(record: PointRecord) -> dict[str, str]:
    """The metrics that the point's client defines differently from us, and how."""
    unlike = record.workload.get("unlike_metrics") or {}
    return {**unlike, **record.imported.unlike_metrics} if record.imported else unlike


def origin_of(record: PointRecord) -> str:
    if record.simulated:
        return "simulated"
    return "imported" if record.imported else "measured"


_NAMES = {name: [f"{name}.{statistic}" for statistic in STATISTICS] for name in LATENCIES}
_statistics = attrgetter(*STATISTICS)
