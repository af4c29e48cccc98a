import pytest

from infersweep.audit.judge import judge
from infersweep.audit.limits import Limits
from oracle.scenarios import Scenario


@pytest.mark.parametrize(
    ("load", "hit_rate", "codes"),
    [
        ({}, 0.9, ["warm_cache"]),
        ({}, 0.05, []),
        ({"prefix_tokens": 80}, 0.9, []),
        ({"prefix_cache": "warm"}, 0.9, []),
    ],
)
def test_hits_that_the_load_does_not_explain_mark_a_running_server(load, hit_rate, codes):
    outcome = Scenario(load={"concurrency": 1, "requests": 10, **load}, prompt=(100, 100)).run()
    outcome.record.observed.headline["prefix_cache_hit_rate"] = hit_rate
    findings = judge(outcome.record, outcome.samples, Limits()).findings
    assert [finding.code for finding in findings] == codes
