"""The first token is made at 100 ms and then one every 10 ms; only the delivery differs."""

from dataclasses import replace

import pytest

from infersweep.audit.limits import Limits
from infersweep.config.judging import Slo
from oracle.deliveries import SUBTLE
from oracle.scenarios import Scenario
from oracle.server import Server
from oracle.truth import wrong_figures

ONE_STREAM = Scenario(load={"concurrency": 1, "requests": 20})
TRUE = {"ttft_ms.p50": 100, "tpot_ms.p50": 10, "itl_ms.p50": 10, "e2e_ms.p50": 490}
TRUE["output_tokens_per_s"] = 40 / 0.49
TIMES = {"ttft_ms.p50", "tpot_ms.p50", "itl_ms.p50"}


@pytest.mark.parametrize(
    ("delivery", "code", "gone"),
    [
        ("plain", None, set()),
        ("held whole", "buffered", TIMES),
        ("one chunk", "buffered", TIMES),
        ("bundled by 10", "buffered", TIMES),
        ("flushed every 20", "buffered", TIMES),
        ("rest held", "buffered", {"itl_ms.p50"}),
        ("reasoning hidden", "hidden_tokens", {"ttft_ms.p50", "tpot_ms.p50"}),
        ("reasoning hidden, undeclared", "hidden_tokens", {"ttft_ms.p50", "tpot_ms.p50"}),
        ("textless end", "hidden_tokens", {"tpot_ms.p50", "e2e_ms.p50"}),
        ("filler first", "extra_chunks", TIMES),
        ("counted twice", "miscounted", {"tpot_ms.p50", "output_tokens_per_s"}),
    ],
)
def test_only_the_spoiled_figures_are_withheld(delivery, code, gone):
    outcome = replace(ONE_STREAM, delivery=delivery).run()
    assert outcome.codes == {code} - {None}
    assert outcome.judgement.valid
    kept = {name: value for name, value in outcome.values.items() if name in TRUE}
    assert kept == pytest.approx({n: TRUE[n] for n in TRUE.keys() - gone}, rel=0.01)


@pytest.mark.parametrize("delivery", ["held whole", "bundled by 10", "reasoning hidden"])
def test_the_first_formats_samples_tell_enough(delivery):
    values = replace(ONE_STREAM, delivery=delivery, in_first_format=True).run().values
    assert not {"ttft_ms.p50", "tpot_ms.p50"} & values.keys()
    assert values["output_tokens_per_s"] == pytest.approx(TRUE["output_tokens_per_s"], rel=0.01)


def test_speculation_keeps_its_tpot():
    outcome = replace(ONE_STREAM, server=replace(ONE_STREAM.server, drafted=4)).run()
    assert outcome.codes == set()
    assert outcome.values["tpot_ms.mean"] == pytest.approx(10 / 3, rel=0.1)


def test_a_withheld_figure_neither_meets_nor_misses_a_limit():
    held = replace(ONE_STREAM, delivery="held whole")
    unknown = held.run(Limits(slo=Slo(tpot_ms={"p50": 5})))
    assert unknown.judgement.slo.met is None
    assert "slo_attainment" not in unknown.values
    assert held.run(Limits(slo=Slo(e2e_ms={"p50": 500}))).judgement.slo.met is True
    both = Slo(tpot_ms={"p50": 5}, e2e_ms={"p50": 400})
    assert held.run(Limits(slo=both)).judgement.slo.met is False


@pytest.mark.parametrize("delivery", SUBTLE)
@pytest.mark.parametrize(
    "load",
    [
        {"concurrency": 1, "requests": 40},
        {"concurrency": 8, "requests": 64},
        {"rate": 20, "requests": 60},
    ],
)
def test_a_slow_or_a_fitful_gateway_passes_no_wrong_figure(delivery, load):
    outcome = Scenario(delivery=delivery, load=load).run()
    assert "buffered" in outcome.codes
    assert wrong_figures(outcome) == {}


@pytest.mark.parametrize("step", [0.001, 0.002])
@pytest.mark.parametrize("load", [{"concurrency": 4}, {"rate": 8}, {"rate": 14}])
def test_a_quick_model_between_long_prefills_is_not_taken_for_a_gateway(step, load):
    server = Server(delay=0.005, step=step, prefill_per_token=5e-5)
    scenario = Scenario(server, load | {"requests": 60}, prompt=(500, 1500), output=(10, 30))
    for seed in range(5):
        assert "buffered" not in replace(scenario, seed=seed).run().codes
