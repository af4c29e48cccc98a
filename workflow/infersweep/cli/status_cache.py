"""Remembers the status of a finished experiment, since reading a large one takes seconds."""

import hashlib
import os
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

from infersweep.disk import cache_file, file_state, write_atomically
from infersweep.measure.fingerprints import fingerprints_here
from infersweep.model.measurement import SAMPLES_FILE
from infersweep.plan.targets import CATEGORIES, Experiment
from infersweep.store.conditions import inherited_variables
from infersweep.store.folder import ExperimentFolder
from infersweep.store.judgements import audit_version
from infersweep.store.listing import listing_of

Status = dict[str, Any]
_LEAST_TARGETS = 200  # fewer are read at once


def remembered(experiment: Experiment, results: Path, work_out: Callable[[], Status]) -> Status:
    if experiment.options.tune or len(experiment.targets) < _LEAST_TARGETS:
        return work_out()
    folder = ExperimentFolder(results / experiment.name)
    stored = {category: folder.names(category) for category in (*CATEGORIES, "failed")}
    if any(target.name not in stored[target.category] for target in experiment.targets):
        return work_out()  # it isn't finished, so its key would be of no use
    file, key = cache_file("status", folder.path), _key(experiment, folder, stored)
    with suppress(OSError, DecodeError):
        known_key, known = msgpack.decode(file.read_bytes(), type=tuple[str, Status])
        if known_key == key:
            return known
    status = work_out()
    # Why a point is missing depends on other folders and on running jobs too.
    if status["done"] == status["total"]:
        with suppress(OSError):  # a read-only cache costs time, nothing else
            write_atomically(file, msgpack.encode((key, status)), durable=False)
    return status


def _key(experiment: Experiment, folder: ExperimentFolder, stored: Mapping[str, Set[str]]) -> str:
    """All that `gather` reads: the plan, this machine, the stored files, and its own code."""
    firsts = (target for target in experiment.targets if target.repeat == 1)
    runs = os.fspath(folder.run(""))
    inputs: list[object] = [
        audit_version(),
        listing_of(experiment).model_dump_json(),
        [target.settings.model_dump_json() for target in firsts],
        repr(fingerprints_here(experiment.targets)),
        inherited_variables(),
        [file_state(f"{runs}/{name}/{SAMPLES_FILE}") for name in sorted(stored["points"])],
    ]
    for category, names in stored.items():
        place = os.fspath(folder.path / category)
        inputs.append([(name, file_state(f"{place}/{name}.json")) for name in sorted(names)])
    return hashlib.sha256(msgpack.encode(inputs)).hexdigest()
