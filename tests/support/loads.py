"""Runs the built-in client in tests."""

import json
from contextlib import closing
from dataclasses import dataclass, replace

from infersweep.audit.judge import judge_stored
from infersweep.audit.limits import Limits
from infersweep.config.load import Load
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.load.builtin.client import BuiltinClient
from infersweep.load.client import LoadJob, Measurement
from infersweep.model.records import Validity
from infersweep.model.samples import read_samples
from support.records import point_record


def load_of(**keys):
    """A small load with no warm-up."""
    small = {} if "dataset" in keys else {"input_tokens": 8, "output_tokens": 4}
    if "dataset" in keys:
        keys["dataset"] = str(keys["dataset"])
    return Load.model_validate({"warmup": 0, **small, **keys})


def new_client():
    return closing(BuiltinClient())


@dataclass
class Measured:
    measurement: Measurement
    rows: list[dict]

    def __getattr__(self, name):
        return getattr(self.measurement, name)

    @property
    def found(self):
        return {finding.code: finding.message for finding in self.findings}


def audited(measurement, load, folder):
    """With the findings that its point would be stored with."""
    record = point_record(
        load=load.model_dump(mode="json"),
        requests=measurement.requests,
        metrics=measurement.metrics,
        workload=measurement.workload,
        validity=Validity.of(measurement.findings),
    )
    return replace(measurement, findings=judge_stored(record, folder, Limits()).findings)


def measure(client, url, folder, load, *, dialect=None, api_key=None, repeat=1, **job):
    client.check(load)
    endpoint = Endpoint(url, "mock", dialect or Dialect(), api_key)
    tokenizer = job.pop("tokenizer", "words")
    measurement = client.run(LoadJob(load, repeat, tokenizer, endpoint, folder, **job))
    return Measured(audited(measurement, load, folder), read_samples(folder).to_pylist())


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sharegpt(*turns):
    """One row, from `role: text` strings."""
    pairs = (turn.split(": ", 1) for turn in turns)
    return {"conversations": [{"from": role, "value": text} for role, text in pairs]}
