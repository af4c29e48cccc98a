import pytest

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from infersweep.audit.routing import uneven_routing
from infersweep.model.observations import Observations
from oracle.scenarios import Scenario
from support.records import point_record


def routed(first, second, **server):
    counters = {"worker-0": {"prompt_tokens": first}, "worker-1": {"prompt_tokens": second}}
    observed = Observations(details={"metrics": counters})
    return uneven_routing(point_record(server=server, observed=observed))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_idle_replica_names_the_routers_policy(engine):
    finding = routed(6272, 0, engine=engine)
    assert "Its policy is cache_aware" in finding.message
    assert "server.router.args.policy: round_robin" in finding.message
    assert not finding.spoils
    assert "policy is random" in routed(1, 0, router={"args": {"policy": "random"}}).message


def test_a_split_that_chance_explains_is_no_finding():
    assert routed(48, 32) is None


@pytest.mark.parametrize(
    ("server", "codes"),
    [
        ({"engine": "trtllm", "roles": {"decode": {}}, "mode": "gen_only_no_context"}, []),
        ({"engine": "trtllm", "roles": {"prefill": {}, "decode": {}}}, []),
        ({"engine": "trtllm"}, ["warm_cache"]),
    ],
)
def test_a_prompt_that_a_decode_worker_was_handed_is_no_cache_hit(server, codes):
    outcome = Scenario().run()
    outcome.record.settings["server"] = server
    place = outcome.samples.column_names.index("cached_tokens")
    samples = outcome.samples.set_column(place, "cached_tokens", outcome.samples["input_tokens"])
    assert [each.code for each in judge(outcome.record, samples, Limits()).findings] == codes
