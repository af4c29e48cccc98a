from dataclasses import replace
from statistics import fmean

import pytest

from infersweep.audit.limits import Limits
from infersweep.config.judging import Slo
from oracle.apis import WordedScenario
from oracle.deliveries import DELIVERIES, HEALTHY
from oracle.server import Server
from oracle.truth import wrong_figures


@pytest.mark.parametrize("api", ["responses", "messages"])
@pytest.mark.parametrize("delivery", DELIVERIES)
def test_no_figure_is_wrong_however_a_reply_is_delivered(api, delivery):
    load = {"endpoint": api, "concurrency": 4, "requests": 12}
    outcome = WordedScenario(load=load, delivery=delivery).run()
    assert wrong_figures(outcome) == {}
    if delivery in HEALTHY:
        assert {"output_tokens_per_s", "e2e_ms.p50"} <= outcome.values.keys()


# It reads one prompt at a time, each in 20 ms.
READER = WordedScenario(Server(delay=0, step=0.02, slots=1), output=(1, 1), delivery="unstreamed")


@pytest.mark.parametrize("api", ["embeddings", "rerank"])
@pytest.mark.parametrize("pace", [{"concurrency": 4}, {"rate": 25, "arrival": "constant"}])
def test_without_output_the_other_figures_are_true_and_nothing_is_amiss(api, pace):
    scenario = replace(READER, load={"endpoint": api, "requests": 60, **pace})
    outcome = scenario.run(Limits(slo=Slo(e2e_ms={"p99": 500})))
    values, rate = outcome.values, pace.get("rate", 50)
    assert (outcome.codes, outcome.judgement.slo.met) == (set(), True)
    for prefix in ("", "steady."):
        assert values[f"{prefix}requests_per_s"] == pytest.approx(rate, rel=0.03)
        assert values[f"{prefix}total_tokens_per_s"] == pytest.approx(128 * rate, rel=0.03)
    took = fmean(request.steps[0][0] - request.sent for request in outcome.requests)
    assert values["e2e_ms.mean"] == pytest.approx(took * 1e3, rel=0.01)
    meaningless = ("output", "ttft", "tpot", "itl", "goodput_tokens", "per_user")
    assert [name for name in values if any(word in name for word in meaningless)] == []


def test_a_rate_of_embeddings_that_the_server_cannot_keep_up_with_is_found():
    load = {"endpoint": "embeddings", "requests": 100, "rate": 65, "arrival": "constant"}
    assert replace(READER, load=load).run().codes == {"overloaded"}
