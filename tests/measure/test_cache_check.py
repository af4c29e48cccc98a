import pytest

from infersweep.launch.observation import Observations
from infersweep.load.measurement import Measurement, Metrics, Requests
from infersweep.measure.cache_check import unexplained_hits
from support.experiments import settings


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
    point = settings(server={"engine": "external"}, load={"input_tokens": 100, **load})
    measured = Measurement(requests=Requests(succeeded=10), metrics=Metrics(input_tokens=1000))
    observed = Observations(headline={"prefix_cache_hit_rate": hit_rate})
    assert [finding.code for finding in unexplained_hits(point, measured, observed)] == codes
