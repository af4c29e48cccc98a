"""One class of a mix, as if it were a point of its own that lasted as long as the whole."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow as pa

from infersweep.model.arrays import Flags
from infersweep.model.measurement import Metrics, Requests
from infersweep.model.records import PointRecord, Validity
from infersweep.model.samples import Samples
from infersweep.model.settings import WorkloadFacts
from infersweep.model.summary import summarize


def split_by_class(
    record: PointRecord, rows: Samples
) -> Iterator[tuple[str, Flags, PointRecord, Samples]]:
    """Each class's name, which of the requests are its own, its record and its samples."""
    if not (mix := record.view.load.mix):
        return
    names = np.array(rows.table["class"].to_pylist())
    # The server's hit rate is of all classes together.
    headline = {k: v for k, v in record.observed.headline.items() if k != "prefix_cache_hit_rate"}
    for name, keys in mix.items():
        chosen = names == name
        bits = pa.py_buffer(np.packbits(chosen, bitorder="little"))  # `pa.array` imports pandas
        own = Samples(
            rows.table.filter(pa.Array.from_buffers(pa.bool_(), len(chosen), [None, bits]))
        )
        count = int(chosen.sum())
        requests, metrics = Requests(attempted=count, succeeded=0, failed=count), Metrics()
        if own.succeeded.any():
            requests, metrics = summarize(own.table, record.metrics.duration_s)
        facts = record.workload | record.workload.get("classes", {}).get(name, {})
        changes = {
            "settings": record.settings | {"load": record.settings["load"] | keys | {"mix": {}}},
            "requests": requests,
            "metrics": metrics,
            "workload": cast(WorkloadFacts, facts),
            "validity": Validity.of([]),
            "observed": record.observed.model_copy(update={"headline": headline}),
        }
        yield name, chosen, record.model_copy(update=changes), own
