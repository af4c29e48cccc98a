"""A block, run in this process against the simulator."""

import pytest

from infersweep.measure.block_run import run_block
from infersweep.measure.blocks import blocks_of
from infersweep.measure.events import EventLog
from infersweep.measure.provenance import Recorder, now
from infersweep.measure.spec import BlockSpec
from infersweep.model.findings import Problem
from infersweep.observers.processes import ProcessObserver
from infersweep.schedulers import LOCAL
from infersweep.store.gather import gather
from support.experiments import experiment

SIM = {"engine": "sim", "args": {"tpot-ms": 1}}
LOAD = {"requests": 2, "warmup": 0, "output_tokens": 2}


def spec_of(made, folder):
    [block] = blocks_of(made.name, made.variants, made.targets, LOCAL)
    return BlockSpec("r-1", block, LOCAL, folder, folder, frozenset(), None, None, (1, 2.0))


def only_point(made, folder):
    run_block(spec_of(made, folder), EventLog(folder, "r-1"), ())
    [point] = gather(made, folder).points
    return point


def test_what_an_observer_finds_makes_the_point_invalid(tmp_path, monkeypatch):
    busy = Problem.BUSY_GPU.found("Another program used GPU 0.")
    monkeypatch.setattr(ProcessObserver, "report", lambda _, notes: notes.findings.append(busy))
    made = experiment({"server": SIM, "load": LOAD, "observe": {"processes": True}})
    point = only_point(made, tmp_path)
    assert point.status == "invalid"
    assert busy in point.record.validity.faults


@pytest.mark.parametrize(
    "sections",
    [
        {"server": SIM, "load": {**LOAD, "dataset": "input.jsonl"}},
        {"server": {"engine": "vllm", "model": "./m", "args": {"f": {"file": "input.jsonl"}}}},
    ],
)
def test_a_file_that_changed_since_planning_is_not_measured_under_the_old_id(tmp_path, sections):
    (file := tmp_path / "input.jsonl").write_text('{"prompt": "one"}\n{"prompt": "two"}\n')
    made = experiment(sections, folder=tmp_path)
    file.write_text('{"prompt": "three"}\n{"prompt": "four"}\n')
    point = only_point(made, tmp_path)
    assert (point.record, point.failure.kind) == (None, "file_changed")
    assert str(file) in point.failure.error


def test_a_record_counts_the_gpus_of_every_replica_on_every_node(tmp_path):
    server = {"engine": "sim", "replicas": 2, "tensor_parallel": 8}
    made = experiment({"server": server, "cluster": {"gpus_per_node": 4}})
    fields = Recorder(spec_of(made, tmp_path)).fields(made.targets[0], now())
    assert fields["provenance"].gpu_count == 16
