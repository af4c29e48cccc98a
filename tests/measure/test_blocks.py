import json
import math

import pytest

from infersweep.config.judging import Search
from infersweep.measure.blocks import blocks_of
from infersweep.measure.kinds.search import highest_passing
from infersweep.measure.spec import BlockSpec, freeze, thaw
from infersweep.schedulers import SCHEDULERS
from support.experiments import experiment

AB = """
server: {engine: sim}
variants: {a: {}, b: {server.build: b}}
sweep: {load.concurrency: [1, 2]}
"""


def blocks(text, scheduler="local", **options):
    made = experiment(text, **options)
    return blocks_of(made.name, made.variants, made.targets, SCHEDULERS[scheduler])


def shape(text, scheduler="local"):
    return [
        [launch[0].variant * len(launch) for launch in block.launches]
        for block in blocks(text, scheduler)
    ]


def test_variants_run_back_to_back_in_an_order_that_alternates():
    assert shape(AB + "repeats: 3") == [["aa", "bb"], ["bb", "aa"], ["aa", "bb"]]


def test_each_server_of_a_sweep_is_a_block_of_its_own():
    assert shape(AB.replace("load.concurrency", "server.args.seed")) == [["a", "b"]] * 2
    assert shape(AB.replace("engine: sim", "engine: sim, restart: point")) == [["a", "b"]] * 2


def test_a_cluster_loads_a_running_server_from_one_job_at_a_time():
    text = AB.replace("engine: sim", "engine: external, url: 'http://s'") + "repeats: 2"
    assert shape(text, "slurm") == [["aa", "bb", "bb", "aa"]]


def test_two_clients_never_share_a_servers_cache():
    text = "server: {engine: sim}\nsweep: {load.client: [builtin, aiperf]}"
    assert [len(block.targets) for block in blocks(text)] == [1, 1]


def test_variants_on_other_machines_share_no_block():
    assert shape(AB.replace("server.build: b", "hardware: b")) == [["aa"], ["bb"]]
    assert shape(AB.replace("server.build: b", "server.build: b, slurm.qos: b"), "slurm") == [
        ["aa"],
        ["bb"],
    ]


def test_a_block_asks_for_its_largest_server():
    text = (
        AB.replace("server.build: b", "server.tensor_parallel: 8") + "cluster: {gpus_per_node: 4}"
    )
    [block] = blocks(text, "slurm")
    assert (block.needs.nodes, block.needs.gpus_per_node) == (2, 4)


def test_a_frozen_block_holds_no_secret_and_thaws_whole(tmp_path, monkeypatch):
    (tmp_path / "data.json").write_text("[]")
    server = {"engine": "vllm", "model": "./m", "env": {"HF_TOKEN": 'se"cret'}}
    server["args"] = {"f": {"file": "data.json"}}
    text = {"server": server, "load": {"dataset": "data.json", "rate": 0.5, "requests": 3}}
    [block] = blocks(text, folder=tmp_path)
    spec = BlockSpec(
        "r-1", block, SCHEDULERS["local"], tmp_path, tmp_path, frozenset("x"), None, None, (1, 2.0)
    )
    variables = {}
    (file := tmp_path / "order.json").write_text(freeze(spec, variables))
    assert "cret" not in json.dumps(json.loads(file.read_text()))

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    thawed = thaw(file)
    assert thawed == spec
    assert thawed.block.settings.server.model.source == str(tmp_path / "m")


@pytest.mark.parametrize("capacity", [0, 1, 2, 3, 37, 1000, 4095, 4096, 9999])
def test_a_search_finds_the_capacity_in_few_probes(capacity):
    probes = []

    def passes(value):
        probes.append(value)
        return value <= capacity

    search = Search(over="load.concurrency", min=1, max=4096, tolerance=0)
    assert highest_passing(search, passes) == (min(capacity, 4096) or None)
    assert len(probes) == len(set(probes)) <= math.log2(4096) + 6


@pytest.mark.parametrize("tolerance", [0.02, 0.05, 0.2])
def test_a_search_over_a_rate_stops_within_its_tolerance(tolerance):
    search = Search(over="load.rate", min=0.1, max=100, tolerance=tolerance)
    for capacity in (tenths / 10 for tenths in range(2, 1000, 7)):
        best = highest_passing(search, capacity.__ge__)
        assert capacity / (1 + tolerance) <= best <= capacity
