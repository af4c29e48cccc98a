import pytest

from infersweep.analysis.curves import frontier, knee_of
from infersweep.analysis.study import Study
from infersweep.config.judging import Cost, Slo
from infersweep.model.judgement import Judgement
from infersweep.model.observations import Observations
from infersweep.model.records import Imported
from support.records import absent, point, repeats, results, searched, sweep

STEADY = [1000, 1001, 999]
FASTER = [1100, 1102, 1099]


def compared(folder, points, **options):
    return Study(results(folder, points, **options)).comparisons[0]


def test_the_overall_ratio_is_the_geometric_mean_over_scenarios(tmp_path):
    points = [
        *repeats("a", [100, 100], {"load.concurrency": 1}),
        *repeats("b", [400, 400], {"load.concurrency": 1}),
        *repeats("a", [9000, 9000], {"load.concurrency": 2}),
        *repeats("b", [9000, 9000], {"load.concurrency": 2}),
    ]
    comparison = compared(tmp_path, points)
    assert comparison.overall.value == pytest.approx(2)
    verdicts = [row["output_tokens_per_s"].verdict for row in comparison.scenarios.values()]
    assert verdicts == ["better", "same"]


def test_drift_between_blocks_cancels_in_pairs(tmp_path):
    points = repeats("a", [1000, 700, 400]) + repeats("b", [950, 666, 380])
    comparison = compared(tmp_path, points)
    assert (comparison.verdict, comparison.unpaired) == ("worse", {})


def test_a_noisy_scenario_lends_no_variance_to_a_steady_one(tmp_path):
    points = [
        *repeats("a", STEADY, {"x": "steady"}),
        *repeats("b", FASTER, {"x": "steady"}),
        *repeats("a", STEADY, {"x": "noisy"}),
        *repeats("b", [900, 1500, 1200], {"x": "noisy"}),
    ]
    rows = compared(tmp_path, points).scenarios.values()
    assert [row["output_tokens_per_s"].verdict for row in rows] == ["better", "inconclusive"]


def test_an_invalid_point_takes_no_part(tmp_path):
    shedding = point("b", 4, throughput=9000, findings=["errors"])
    points = [*repeats("a", [*STEADY, 1000]), *repeats("b", STEADY), shedding]
    comparison = compared(tmp_path, points)
    assert (comparison.verdict, comparison.overall.repeats) == ("same", 3)
    assert comparison.left_out == {"a point of b is invalid": 1}


def test_a_minority_of_scenarios_gives_no_verdict_on_all(tmp_path):
    points = repeats("a", STEADY, {"x": 0}) + repeats("b", STEADY, {"x": 0})
    points += [point(v, 1, {"x": x}, speed) for x in (1, 2) for v, speed in (("a", 8), ("b", 1))]
    comparison = compared(tmp_path, points)
    assert (comparison.verdict, comparison.overall.value) == (None, pytest.approx(0.25))


def test_pairs_from_different_blocks_are_marked(tmp_path):
    later = repeats("b", FASTER, provenance={"block": "another day"})
    assert compared(tmp_path, repeats("a", STEADY) + later).unpaired == {(): 3}


def test_unlike_workloads_are_named(tmp_path):
    other = repeats(
        "b", FASTER, load={"endpoint": "chat", "request_timeout_s": 5, "max_error_rate": 0.5}
    )
    comparison = compared(tmp_path, repeats("a", STEADY) + other)
    assert comparison.unlike == ("the workloads differ in load.endpoint",)


def test_other_prompts_are_named_though_the_settings_agree(tmp_path):
    old = repeats("a", STEADY, workload={"prompts_sha256": "1"})
    new = repeats("b", STEADY, workload={"prompts_sha256": "2"})
    assert compared(tmp_path, old + new).unlike == ("the workloads differ in their prompts",)


def test_unlike_token_counts_are_named_though_the_settings_agree(tmp_path):
    halved = repeats("b", FASTER)
    for each in halved:
        each.record.metrics.output_tokens = 4000
    comparison = compared(tmp_path, repeats("a", STEADY) + halved)
    assert comparison.unlike == ("requests averaged 50 output tokens against 100",)


def test_a_metric_with_two_definitions_is_not_compared(tmp_path):
    source = Imported(tool="t", file="f", sha256="0", unlike_metrics={"tpot_ms": "has TTFT in it"})
    points = repeats("a", STEADY) + repeats("b", STEADY, tpot=20, imported=source)
    comparison = compared(tmp_path, points, compare={"metric": "tokens_per_s_per_user"})
    assert comparison.overall is None
    assert set(comparison.scenarios[()]) >= {"ttft_ms.p50"}
    assert "tpot_ms.p50" not in comparison.scenarios[()]
    assert "has TTFT in it" in comparison.unlike[0]


def test_differences_take_in_settings_and_provenance(tmp_path):
    other = repeats("b", FASTER, server={"args": {"x": 5}}, provenance={"engine_version": "2.0"})
    found = compared(tmp_path, repeats("a", STEADY) + other).differences
    assert [(each.key, each.baseline, each.variant) for each in found] == [
        ("server.args.x", "not set", "5"),
        ("provenance.engine_version", "1.0", "2.0"),
    ]


def test_searches_are_compared_at_their_best_probes(tmp_path):
    made = searched(tmp_path, {"a": [16, 16], "b": [32, 32]})
    comparison = Study(made).comparisons[0]
    assert comparison.scenarios[()]["capacity"].value == pytest.approx(2)
    assert (comparison.verdict, comparison.unlike) == ("better", ())


def test_searches_that_both_reach_their_max_have_no_known_capacity_to_compare(tmp_path):
    made = searched(tmp_path, {"a": [64, 64], "b": [64, 64]}, compare={"metric": "capacity"})
    comparison = Study(made).comparisons[0]
    assert comparison.verdict is None
    assert comparison.missing_pairs == {"both searches met the SLO at their `max`": 2}


def test_a_load_at_which_a_repeat_failed_is_not_within_the_slo(tmp_path):
    slo = {"slo": Slo(ttft_ms={"p50": 100})}
    points = [point("a", 1, {"load.concurrency": n}, entry=slo) for n in (1, 8, 64)]
    points.append(absent("a", 2, {"load.concurrency": 8}, status="missing"))
    points.append(absent("a", 2, {"load.concurrency": 64}))
    assert Study(results(tmp_path, points)).capacities[0].load == 8


def test_figures_per_gpu_per_user_and_per_token(tmp_path):
    measured = point(
        throughput=2000,
        tpot=20,
        provenance={"gpu_count": 4},
        observed=Observations(headline={"energy_j": 4000}),
        entry={"cost": Cost(gpu_hour=1.8)},
    )
    values = Study(results(tmp_path, [measured])).points[0].values
    assert values["output_tokens_per_s_per_gpu"] == 500
    assert values["tokens_per_s_per_user"] == 50
    assert values["cost_per_million_output_tokens"] == pytest.approx(1)  # 7.2 for 7.2M an hour
    assert values["joules_per_output_token"] == 0.5


@pytest.mark.parametrize(
    ("line", "knee"),
    [
        ([(1, 100), (4, 400), (16, 1500), (64, 1700), (256, 1720)], 16),
        ([(1, 100), (2, 200), (4, 400), (8, 410), (16, 300)], 4),
        ([(1, 100), (4, 395), (16, 1550)], None),
        ([(1, 100), (4, 101), (16, 100)], None),
        ([(1, 100), (64, 900)], None),
    ],
)
def test_only_a_curve_that_flattens_has_a_knee(line, knee):
    assert knee_of(line) == knee


def test_the_frontier_drops_what_is_beaten_on_both_counts():
    assert frontier([(1, 9), (5, 5), (4, 4), (9, 1), (5, 3)]) == {0, 1, 3}


def test_each_setting_and_variant_has_its_own_curve(tmp_path):
    points = sweep({"a": 1, "b": 1}, loads=(8, 1), lengths=(128, 512), count=1)
    curves = Study(results(tmp_path, points)).curves
    assert [(dict(c.setting)["load.input_tokens"], c.variant, list(c.cells)) for c in curves] == [
        (length, variant, [1, 8]) for length in (128, 512) for variant in "ab"
    ]


def test_a_request_count_that_rises_with_the_load_keeps_the_curve_whole(tmp_path):
    points = [point(labels={"load.concurrency": n, "load.requests": n * 5}) for n in (1, 8)]
    assert [list(curve.cells) for curve in Study(results(tmp_path, points)).curves] == [[1, 8]]


def test_a_classs_steady_figure_can_contradict_its_verdict(tmp_path):
    name = "mix.chat.output_tokens_per_s"

    def variant(label, wholes, steadies):
        for repeat, (whole, steady) in enumerate(zip(wholes, steadies, strict=True), 1):
            values = {name: whole, "mix.chat.steady.output_tokens_per_s": steady}
            yield point(label, repeat, entry={"judgement": Judgement(True, [], values)})

    def verdict(steadies):
        points = [*variant("a", STEADY, FASTER), *variant("b", FASTER, steadies)]
        return compared(tmp_path, points, compare={"metric": name}).verdict

    assert verdict([1210, 1212, 1209]) == "better"
    assert verdict(STEADY) == "inconclusive"
