import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from infersweep.config.server import Server, Workers
from infersweep.launch.deployment import Needs
from infersweep.launch.placement import Pool, place, pools_of
from infersweep.launch.process import Slot

seeded = hypothesis_settings(derandomize=True, deadline=None, database=None, max_examples=200)
shapes = st.tuples(st.integers(1, 6), st.integers(1, 20), st.integers(0, 6), st.integers(1, 20))
node_sizes = st.integers(1, 8)


def pools(decodes, decode_gpus, prefills=0, prefill_gpus=1):
    return [
        Pool("decode", Workers(replicas=decodes), decode_gpus),
        Pool("prefill", Workers(replicas=prefills), prefill_gpus),
    ]


def gpus_of(worker):
    return [(slot.node, gpu) for slot in worker.slots for gpu in slot.gpus]


@seeded
@given(shapes, node_sizes)
def test_every_worker_gets_its_own_gpus_and_ports(shape, per_node):
    decodes, decode_gpus, prefills, prefill_gpus = shape
    workers = place(pools(*shape), per_node, ports_each=3).workers
    gpus = [gpu for worker in workers for gpu in gpus_of(worker)]
    ports = [port for worker in workers for port in worker.ports]
    assert [len(gpus_of(w)) for w in workers] == [decode_gpus] * decodes + [prefill_gpus] * prefills
    assert len(set(gpus)) == len(gpus)
    assert all(0 <= index < per_node for _, index in gpus)
    assert len(set(ports)) == 3 * (decodes + prefills)
    assert len({worker.name for worker in workers}) == decodes + prefills


@seeded
@given(shapes, node_sizes)
def test_the_nodes_requested_are_the_nodes_used(shape, per_node):
    placement = place(pools(*shape), per_node)
    gpus = [gpu for worker in placement.workers for gpu in gpus_of(worker)]
    assert {node for node, _ in gpus} == set(range(placement.needs.nodes))
    assert placement.needs.gpus == shape[0] * shape[1] + shape[2] * shape[3]
    assert placement.needs.gpus_per_node == 1 + max(index for _, index in gpus)


@seeded
@given(shapes, node_sizes)
def test_a_worker_takes_no_more_nodes_than_it_must(shape, per_node):
    for worker in place(pools(*shape), per_node).workers:
        nodes = {slot.node for slot in worker.slots}
        assert (len(nodes) - 1) * per_node < len(gpus_of(worker))


def test_decode_comes_first_and_prefill_fills_the_gaps():
    placement = place(pools(2, 3, 3, 1), 4, ports=[11, 12, 13, 14, 15])
    assert [(w.name, w.slots, w.ports) for w in placement.workers] == [
        ("decode-0", (Slot(0, (0, 1, 2)),), (11,)),
        ("decode-1", (Slot(1, (0, 1, 2)),), (12,)),
        ("prefill-0", (Slot(0, (3,)),), (13,)),
        ("prefill-1", (Slot(1, (3,)),), (14,)),
        ("prefill-2", (Slot(2, (0,)),), (15,)),
    ]


def test_a_large_worker_is_spread_evenly():
    (worker,) = place(pools(1, 6), 4).workers
    assert worker.slots == (Slot(0, (0, 1, 2)), Slot(1, (0, 1, 2)))


def test_without_a_node_size_there_is_one_node():
    assert place(pools(2, 8, 1, 4), None).needs == Needs(nodes=1, gpus_per_node=20, gpus=20)


def test_workers_on_the_cpu_take_no_gpu():
    assert place(pools(5, 0), 2).needs == Needs(nodes=1, gpus_per_node=0, gpus=0)


def test_too_few_ports_are_an_error():
    with pytest.raises(ValueError, match="fewer ports"):
        place(pools(2, 1), 4, ports=[11])


def test_roles_inherit_from_their_server_and_outrank_it():
    server = Server(
        engine="vllm",
        args={"max_num_seqs": 8, "dtype": "half"},
        env={"A": 1, "B": 1},
        config={"cache": {"share": 0.5, "reuse": True}},
        cpus="0-3",
        roles={
            "prefill": {
                "args": {"max-num-seqs": 2},
                "env": {"B": None},
                "config": {"cache": {"share": 0.9}},
            }
        },
    )
    decode, prefill = (pool.settings for pool in pools_of(server))
    assert decode.args == {"max_num_seqs": 8, "dtype": "half"}
    assert prefill.args == {"max-num-seqs": 2, "dtype": "half"}
    assert prefill.env == {"A": "1", "B": None}
    assert prefill.config == {"cache": {"share": 0.9, "reuse": True}}
    assert prefill.cpus == "0-3"
