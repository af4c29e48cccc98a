import pytest

from infersweep.audit.limits import Limits
from infersweep.config.judging import Slo
from infersweep.model.figures import withheld
from oracle.traffic import Traffic, Users, check_traffic, check_traffic_capacities

STREAMS = {"concurrency": 4, "requests": 60}
# The server's first token takes about 0.1 s, and each further one 0.01 s.
SHORT, LONG = Users(weight=9, output=(10, 10)), Users(output=(400, 400))
LOOSE, TIGHT = Slo(e2e_ms={"p50": 9000}), Slo(e2e_ms={"p50": 1000})


def slow(seeds):
    return pytest.param(seeds, marks=pytest.mark.slow, id="many")


@pytest.mark.parametrize("seeds", [[*range(9), 70], slow(range(10, 60))])
def test_no_trusted_figure_of_a_class_is_wrong(seeds):
    counts, faults = check_traffic(seeds)
    assert [fault for fault in faults if fault[2]] == []
    assert counts["healthy classes with a figure withheld"] <= counts["classes"] / 50
    assert counts["trusted figures of classes"] > 20 * counts["classes"]


@pytest.mark.parametrize("seeds", [slow(range(8))])
@pytest.mark.overnight
def test_no_capacity_of_a_mix_is_above_the_true_one(seeds):
    counts, faults = check_traffic_capacities(seeds)
    assert faults == []
    assert counts["of those, within 15% below the truth"] >= len(seeds) / 2


def test_a_fault_in_one_class_withholds_its_figures_and_the_wholes_alone():
    outcome = Traffic({"a": Users(), "b": Users(delivery="held whole")}, STREAMS).run()
    gone = withheld(outcome.judgement.findings)
    assert gone["ttft_ms.p50"].message.startswith("In the class b")
    assert ("mix.b.ttft_ms.p50" in gone, "mix.b.ttft_ms.p50" in outcome.values) == (True, False)
    assert outcome.values["mix.a.tpot_ms.p50"] == pytest.approx(10)
    assert "mix.b.e2e_ms.p50" in outcome.values


@pytest.mark.parametrize(
    ("limits", "met", "attainment"),
    [
        (Limits(slo=TIGHT), False, 0.9),
        (Limits(slo=TIGHT, class_slos={"long": LOOSE}), True, 1),
        (Limits(class_slos={"short": TIGHT}), True, 1),
        (Limits(slo=Slo(requests_per_s=1), class_slos={"short": TIGHT}), True, 1),
        (Limits(slo=Slo(requests_per_s=100), class_slos={"short": TIGHT}), False, 1),
    ],
)
def test_a_point_meets_its_slo_when_every_class_does(limits, met, attainment):
    outcome = Traffic({"short": SHORT, "long": LONG}, STREAMS).run(limits)
    assert outcome.judgement.slo.met is met
    assert outcome.values["slo_attainment"] == pytest.approx(attainment)


@pytest.mark.parametrize(("other", "met"), [(LOOSE, None), (Slo(e2e_ms={"p50": 1}), False)])
def test_a_withheld_class_leaves_the_outcome_unknown_unless_another_misses(other, met):
    limits = Limits(class_slos={"a": other, "b": Slo(ttft_ms={"p50": 9000})})
    outcome = Traffic({"a": Users(), "b": Users(delivery="held whole")}, STREAMS).run(limits)
    assert outcome.judgement.slo.met is met


@pytest.mark.parametrize(("lateness", "is_found"), [(0, False), (0.5, True)])
def test_a_pause_keeps_a_stream_busy_and_a_late_client_does_not(lateness, is_found):
    load = {"concurrency": 4, "duration_s": 30}
    outcome = Traffic({"": Users(turns=50, pause=(1, 2))}, load, lateness=lateness).run()
    assert ("load_not_reached" in outcome.codes) == is_found
    if not is_found:  # each of 4 streams makes 40 tokens in about 0.5 s, and pauses 1.5 s
        assert outcome.values["steady.output_tokens_per_s"] == pytest.approx(80, rel=0.1)


@pytest.mark.parametrize(("pause", "codes"), [(0, set()), (20, {"too_short"})])
def test_a_rate_of_sessions_holds_once_the_run_outlasts_their_pauses(pause, codes):
    load = {"rate": 5, "requests": 150, "arrival": "constant"}
    assert Traffic({"": Users(turns=3, pause=(pause, pause))}, load).run().codes == codes


@pytest.mark.parametrize("requests", [16, 24, 40])
def test_a_steady_window_holds_whole_sessions_with_their_pauses(requests):
    load = {"concurrency": 4, "requests": requests}
    outcome = Traffic({"": Users(turns=2, pause=(2, 2))}, load).run()
    # Each of 4 streams takes 0.49 s for each of two requests, and pauses 2 s between them.
    assert outcome.values["steady.requests_per_s"] == pytest.approx(8 / 2.98, rel=0.02)
