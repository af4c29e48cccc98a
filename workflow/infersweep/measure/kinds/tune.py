"""A tuning's trial: an ordinary point, which is stopped once it has clearly lost."""

import math
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from infersweep.errors import MeasurementError
from infersweep.load.client import Lookout, Measurement
from infersweep.measure.blocks import needs_of
from infersweep.measure.kinds.online import OnlineKind
from infersweep.measure.launch_run import LaunchRun
from infersweep.model.figures import point_values
from infersweep.model.metrics import DISTRIBUTIONS, METRICS
from infersweep.model.records import PointRecord, Provenance, Record, Validity
from infersweep.model.samples import Samples
from infersweep.model.summary import summarize
from infersweep.observers import Watch
from infersweep.plan.targets import Target
from infersweep.store.folder import ExperimentFolder
from infersweep.tuning.chooser import FIRST_LOOK
from infersweep.tuning.objective import Objective, is_throughput, level_of, strain_of
from infersweep.tuning.outlook import has_lost
from infersweep.tuning.space import TrialResult

_LAST_LOOK = 0.6  # later, too little is left to save
_FEWEST_REQUESTS = 4
# Streams begin in step, and drift apart only slowly. Until then, first tokens queue more.
_EARLY_TTFT = 0.3


class TrialKind(OnlineKind):
    """One instance measures one trial."""

    def __init__(self, objective: Objective, bar: float | None, may_stop: bool) -> None:
        self.objective, self.bar, self.may_stop = objective, bar, may_stop
        self.ready_at: float | None = None  # of its server, by the monotonic clock
        self.has_stopped = False

    def record(
        self,
        target: Target,
        launch: LaunchRun,
        files: Path,
        began: str,
        measurement: Measurement,
        watch: Watch,
    ) -> PointRecord:
        self.files = files
        if measurement.requests.attempted == target.settings.load.request_count:
            self.has_stopped = False  # all had been sent by then
        return super().record(target, launch, files, began, measurement, watch)

    def lookout(self, target: Target) -> Lookout | None:
        load = target.settings.load
        self.ready_at, self.has_stopped = self.ready_at or time.monotonic(), False
        # The beginning of a trace, a conversation or a mix is no fair sample of the rest.
        if not self.may_stop or load.replay or load.turns > 1 or load.mix:
            return None
        streams = 0 if load.rate else load.concurrency or 0
        count = load.request_count or (load.rate or 0) * (load.duration_s or 0)
        first = max(2 * streams, streams + _FEWEST_REQUESTS, math.ceil(count * FIRST_LOOK))
        counts = [
            first << step for step in range(16) if not count or first << step <= count * _LAST_LOOK
        ]

        def says_stop(samples: pa.Table) -> bool:
            rows = Samples(samples)
            share = (
                samples.num_rows / count
                if count
                else rows["ended_s"].max() / (load.duration_s or 1)
            )
            if FIRST_LOOK / 2 <= share <= _LAST_LOOK:
                glimpse = self.glimpse(target, samples.slice(streams), share)
                self.has_stopped = has_lost(glimpse, self.bar)
            return self.has_stopped

        return Lookout(counts, says_stop) if counts else None

    def glimpse(self, target: Target, samples: pa.Table, share: float) -> TrialResult:
        """The best that the requests after the opening wave leave room for."""
        settings, rows = target.settings, Samples(samples)
        load, spans = settings.load, rows["ended_s"] - rows["sent_s"]
        # By Little's law for streams. Under a rate, a server does no more than it is asked.
        duration_s = len(spans) / load.rate if load.rate else spans.sum() / (load.concurrency or 1)
        try:
            requests, metrics = summarize(samples, duration_s)
        except MeasurementError:
            return TrialResult(0, None, share=share)  # the whole point's failure will say why
        record = PointRecord(
            id=target.id,
            experiment="",
            variant=target.variant,
            repeat=target.repeat,
            simulated=False,
            settings={},
            requests=requests,
            metrics=metrics,
            validity=Validity.of([]),
            provenance=Provenance(gpu_count=needs_of(settings).gpus or None),
        )
        values = point_values(record, settings.cost.gpu_hour if settings.cost else None)
        name = self.objective.metric.name
        hoped = {"capacity": level_of(load)[1]}
        for figure in {name, *(settings.slo.limits if settings.slo else ())} & values.keys():
            doubt = _doubt(figure, rows) * METRICS[figure].sign
            hoped[figure] = values[figure] * math.exp(doubt)
        score = self.objective.score(hoped.get(name))
        return TrialResult(0, score, strain_of(settings.slo, hoped), None, share)

    def store(
        self, target: Target, record: Record, folder: ExperimentFolder, stopped: ExperimentFolder
    ) -> None:
        if self.has_stopped:
            self.files.replace(stopped.begin(target.name))
        (stopped if self.has_stopped else folder).publish(target.name, record)


def _doubt(figure: str, rows: Samples) -> float:
    """About two standard errors of the figure's log, from how much the requests differ."""
    metric = METRICS[figure]
    if is_throughput(metric):
        parts = [rows["ended_s"] - rows["sent_s"], rows["output_tokens"]]
    elif metric.source in DISTRIBUTIONS:
        parts = [DISTRIBUTIONS[metric.source].values(rows)]
    else:
        return 20
    known = [part[part > 0] for part in parts]
    if min(map(len, known)) < _FEWEST_REQUESTS:
        return 20
    error = math.hypot(*(float(np.log(part).std(ddof=1)) / math.sqrt(len(part)) for part in known))
    return 2.5 * error + _EARLY_TTFT * (metric.source in ("ttft_ms", "first_answer_ms"))
