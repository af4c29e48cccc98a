"""Stores made-up figures under the ids that an experiment really has."""

import math
from datetime import UTC, datetime, timedelta

from infersweep.store.folder import ExperimentFolder
from support.records import point_record

FIRST_NIGHT = datetime(2026, 1, 1, tzinfo=UTC)


def store_night(results, experiment, night, throughput, **fields):
    """`throughput` gives a target's figure, or None to leave the target out."""
    folder, at = ExperimentFolder(results / experiment.name), FIRST_NIGHT + timedelta(days=night)
    (folder.path / "points").mkdir(parents=True, exist_ok=True)
    provenance = {
        "started_at": at.isoformat(),
        "ended_at": (at + timedelta(minutes=1)).isoformat(),
        "block": f"night-{night}-1",
        **fields.pop("provenance", {}),
    }
    for target in experiment.targets:
        if (figure := throughput(target)) is None or math.isnan(figure):
            continue
        record = point_record(
            figure,
            id=target.id,
            experiment=experiment.name,
            variant=target.variant,
            repeat=target.repeat,
            settings=target.settings.model_dump(
                mode="json", include={"hardware", "server", "load"}
            ),
            identity=dict(target.identity),
            provenance=provenance,
            **fields,
        )
        folder.result(target.name).write_text(record.model_dump_json(indent=1))
