"""Steady figures, stuck requests, and whether a rate was kept up."""

from dataclasses import replace

import pytest

from infersweep.audit.limits import Limits
from infersweep.config.judging import Search, Slo
from infersweep.measure.kinds.search import highest_passing
from oracle.scenarios import Scenario
from oracle.server import Server

LOOSE = Limits(slo=Slo(e2e_ms={"p99": 2000}))


def test_one_stuck_request_spoils_the_whole_runs_throughput_alone():
    outcome = Scenario(load={"concurrency": 4, "requests": 104}, faults={100: "hang"}).run()
    assert outcome.codes == {"stuck_requests"}
    assert "output_tokens_per_s" not in outcome.values
    assert outcome.values["steady.output_tokens_per_s"] == pytest.approx(4 * 40 / 0.49, rel=0.03)
    assert outcome.values["tpot_ms.p50"] == pytest.approx(10)


def test_a_lone_stream_that_hangs_has_no_steady_throughput_either():
    values = Scenario(load={"concurrency": 1, "requests": 104}, faults={50: "hang"}).run().values
    assert not {"output_tokens_per_s", "steady.output_tokens_per_s"} & values.keys()


@pytest.mark.parametrize("seed", range(3))
def test_the_drain_of_long_replies_is_left_out(seed):
    load = {"concurrency": 16, "duration_s": 20}
    values = Scenario(Server(delay=0, step=0.06), load, output=(10, 400), seed=seed).run().values
    assert values["steady.output_tokens_per_s"] == pytest.approx(16 / 0.06, rel=0.02)
    assert values["output_tokens_per_s"] < 0.8 * 16 / 0.06


def test_the_opening_wave_is_left_out():
    server, load = Server(delay=0, prefill_per_token=1e-3), {"concurrency": 16, "requests": 128}
    values = Scenario(server, load, output=(20, 200)).run().values
    assert values["ttft_ms.p90"] > 1900  # 15 prefills of 128 ms
    assert values["steady.ttft_ms.p90"] < 450  # seldom over 3


@pytest.mark.parametrize("requests", [32, 40, 48, 100])
def test_streams_in_step_are_measured_over_whole_cycles(requests):
    server = Server(delay=0.005, prefill_per_token=2e-4)
    short, long = (
        Scenario(server, {"concurrency": 16, "requests": count}).run().values
        for count in (requests, 1600)
    )
    assert short["steady.requests_per_s"] == pytest.approx(long["requests_per_s"], rel=0.03)


def test_a_single_wave_has_no_steady_figures():
    outcome = Scenario(load={"concurrency": 16, "requests": 16}).run()
    assert outcome.judgement.window_s is None
    assert not [name for name in outcome.values if name.startswith("steady.")]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("delivery", ["plain", "unstreamed"])
@pytest.mark.parametrize("slots", [2, 20])
def test_five_seconds_tell_a_load_above_capacity_from_one_below(slots, delivery, seed):
    server = Server(delay=0, slots=slots)  # a request takes 0.2 s
    scenario = Scenario(server, output=(20, 20), delivery=delivery, seed=seed)
    above, below = (
        replace(scenario, load={"rate": share * slots * 5, "duration_s": 5}).run(LOOSE)
        for share in (1.2, 0.85)
    )
    assert (above.codes, above.judgement.slo.met) == ({"overloaded"}, False)
    assert (below.codes, below.judgement.slo.met) == (set(), True)


@pytest.mark.parametrize("seed", range(5))
def test_short_probes_find_no_more_than_the_server_serves(seed):
    scenario = Scenario(Server(delay=0, slots=1), output=(10, 10), seed=seed)

    def passes(rate):
        return replace(scenario, load={"rate": rate, "requests": 30}).run(LOOSE).judgement.slo.met

    assert 8.5 <= highest_passing(Search(over="load.rate", min=4, max=64), passes) <= 10.1


def test_a_run_that_ends_before_the_server_is_full_is_unknown():
    load = {"rate": 64, "requests": 30}
    outcome = Scenario(Server(slots=32), load, output=(150, 150)).run(LOOSE)
    assert (outcome.codes, outcome.judgement.slo.met) == ({"too_short"}, None)
    assert "load.duration_s" in outcome.judgement.slo.problems[0]
