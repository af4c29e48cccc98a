import pytest

from infersweep.schedulers import SCHEDULERS
from infersweep.store.conditions import changed_conditions, conditions_of, inherited_variables
from support.experiments import settings
from support.records import point_record

VLLM = {"engine": "vllm", "model": "m"}


def measured(scheduler="slurm", inherited=None, **keys):
    then = settings(server=VLLM, **keys)
    conditions = conditions_of(then, SCHEDULERS[scheduler], inherited or {})
    provenance = {"scheduler": scheduler, "conditions": conditions}
    return point_record(load=then.load.model_dump(mode="json"), provenance=provenance)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"slurm": {"setup": ["module load cuda"]}}, "slurm.setup was not set, and is module load"),
        ({"cluster": {"gpus_per_node": 4}}, "cluster.gpus_per_node was not set, and is 4"),
        ({"load": {"workers": 2}}, "load.workers was not set, and is 2"),
        ({"load": {"api_key_env": "TIER_2"}}, "load.api_key_env was not set, and is TIER_2"),
    ],
)
def test_a_setting_outside_the_id_makes_a_point_stale_until_it_is_put_back(keys, reason):
    [found] = changed_conditions(measured(), settings(server=VLLM, **keys), {})
    assert found.startswith(reason)
    assert changed_conditions(measured(**keys), settings(server=VLLM, **keys), {}) == []


def test_an_inherited_variable_counts_where_the_server_gets_it(monkeypatch):
    before = inherited_variables()
    for name in ("NCCL_ALGO", "VLLM_LOGGING_LEVEL", "VLLM_API_KEY", "EDITOR"):
        monkeypatch.setenv(name, "Ring-and-more")
    now, inherited = settings(server=VLLM), inherited_variables()
    assert changed_conditions(measured("local", before), now, inherited) == [
        "NCCL_ALGO was not set, and is Ring-and-more now"
    ]
    assert changed_conditions(measured("ray", before), now, inherited) == []
    assert changed_conditions(point_record(), now, inherited) == []  # it recorded none
