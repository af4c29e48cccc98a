"""Each answer is yes, no or unknown, and a withheld figure is withheld wherever it would stand."""

import csv
import io
import json
from dataclasses import replace

import pytest
from rich.console import Console

from infersweep.analysis.curves import knee_of
from infersweep.analysis.gates import failed_gates
from infersweep.analysis.study import Study
from infersweep.cli.status_report import _experiment
from infersweep.config.judging import Cost, Gate, Slo
from infersweep.model.judgement import Judgement
from infersweep.pipeline.closing import print_age
from infersweep.report import exports
from infersweep.report.answer import answer_of
from infersweep.report.capacity_table import capacity_table
from infersweep.report.changes import changes_between
from infersweep.report.charts.selection import _Selection
from infersweep.report.console import print_results
from support.records import absent, accuracy, point, repeats, results, searched, write_requests

PLAIN = [1000, 1001, 999]
STRICT = {"fail_on": ["worse", "inconclusive"]}
SLO = {"slo": Slo(ttft_ms={"p50": 100}), "cost": Cost(gpu_hour=3.6)}


def at(load):
    return {"load.concurrency": load}


def scaled(factor):
    return [value * factor for value in (1000, 999, 1001)]


def printed(made):
    console = Console(file=io.StringIO())
    print_results(made, console)
    return console.file.getvalue()


def verdict_and_headline(made):
    study = Study(made)
    return study.comparisons[0].verdict, answer_of(study).sentence


def with_steady(entries, throughputs):
    return [
        replace(entry, judgement=Judgement(True, [], {"steady.output_tokens_per_s": value}))
        for entry, value in zip(entries, throughputs, strict=True)
    ]


def test_a_variant_that_is_invalid_under_load_has_no_verdict(tmp_path):
    points = [each for load in (1, 2, 4, 8) for each in repeats("a", PLAIN, at(load))]
    points += repeats("b", scaled(1.426), at(1))
    points += [p for load in (2, 4, 8) for p in repeats("b", PLAIN, at(load), findings=["errors"])]
    verdict, headline = verdict_and_headline(results(tmp_path, points))
    assert verdict is None
    assert "b broke in 3 of 4 scenarios" in headline and "42.6" not in headline


WAYS_TO_LACK = {
    "failed": lambda v: [absent(v, n, at(8)) for n in (1, 2, 3)],
    "skipped": lambda v: [absent(v, n, at(8), "skipped") for n in (1, 2, 3)],
    "missing": lambda v: [absent(v, n, at(8), "missing") for n in (1, 2, 3)],
    "one left": lambda v: [point(v, 1, at(8)), absent(v, 2, at(8)), absent(v, 3, at(8))],
    "withheld": lambda v: repeats(v, PLAIN, at(8), findings=["miscounted"]),
}


@pytest.mark.parametrize("factor", [1, 1.3])
@pytest.mark.parametrize("lacking", ["a", "b", "ab"])
@pytest.mark.parametrize("way", WAYS_TO_LACK)
def test_no_side_wins_or_draws_on_the_scenarios_that_are_left(tmp_path, way, lacking, factor):
    points = repeats("a", PLAIN, at(1)) + repeats("b", scaled(factor), at(1))
    for variant in "ab":
        points += (
            WAYS_TO_LACK[way](variant) if variant in lacking else repeats(variant, PLAIN, at(8))
        )
    made = results(tmp_path, points, gate={})
    assert Study(made).comparisons[0].verdict is None
    assert failed_gates(made)


@pytest.mark.parametrize(("broken", "verdict"), [("b", "worse"), ("a", None)])
def test_worse_stands_unless_it_was_the_baseline_that_broke(tmp_path, broken, verdict):
    points = repeats("a", PLAIN, at(1)) + repeats("b", scaled(0.8), at(1))
    points += WAYS_TO_LACK["failed"](broken) + repeats("ab".replace(broken, ""), PLAIN, at(8))
    found, headline = verdict_and_headline(results(tmp_path, points))
    assert found == verdict and f"{broken} broke in 1 of 2 scenarios" in headline


def test_a_gain_and_a_loss_do_not_cancel_into_the_same(tmp_path):
    points = repeats("a", PLAIN, at(1)) + repeats("b", scaled(1.43), at(1))
    points += repeats("a", PLAIN, at(64)) + repeats("b", scaled(0.7), at(64))
    verdict, headline = verdict_and_headline(results(tmp_path, points))
    assert verdict == "inconclusive"
    assert "trade-off" in headline
    assert "+43.0% at concurrency=1, but -30.0% at concurrency=64" in headline
    assert failed_gates(results(tmp_path, points, gate=STRICT))
    assert not failed_gates(results(tmp_path, points, gate={}))
    assert failed_gates(results(tmp_path, points, gate={"any_scenario": True})) == [
        "b is worse against a at concurrency=64: output_tokens_per_s -30.0%"
    ]


def test_a_loss_in_one_scenario_of_many_is_not_the_same(tmp_path):
    points = [each for n in range(10) for each in repeats("a", PLAIN, {"x": n})]
    points += [p for n in range(10) for p in repeats("b", scaled(1 if n else 0.9), {"x": n})]
    verdict, headline = verdict_and_headline(results(tmp_path, points))
    assert verdict == "inconclusive" and "-10.0% at x=0" in headline


@pytest.mark.parametrize("simulated", [False, True])
def test_a_verdict_says_what_it_takes_in_gpus(tmp_path, simulated):
    def on(gpus):
        count = {"gpu_count": None if simulated else gpus}
        return {"server": {"tensor_parallel": gpus}, "provenance": count, "simulated": simulated}

    points = repeats("a", PLAIN, **on(1)) + repeats("b", scaled(1.48), **on(8))
    headline = verdict_and_headline(results(tmp_path, points))[1]
    assert "+48.0%" in headline and "8 times the GPUs" in headline and "-81.5%" in headline


@pytest.mark.parametrize(
    ("whole", "steady", "verdict"),
    [
        (1.2, 1.1, "better"),
        (1.2, 1, "inconclusive"),
        (0.8, 1.1, "inconclusive"),
        (1, 0.9, "inconclusive"),
    ],
)
def test_a_verdict_that_the_steady_figures_contradict_is_inconclusive(
    tmp_path, whole, steady, verdict
):
    points = with_steady(repeats("a", PLAIN), PLAIN)
    points += with_steady(repeats("b", scaled(whole)), scaled(steady))
    found, headline = verdict_and_headline(results(tmp_path, points))
    assert found == verdict
    assert ("steady figures contradict" in headline) == (verdict == "inconclusive")


@pytest.mark.parametrize(("steady", "is_shown"), [(259, True), (190, False)])
def test_a_steady_figure_is_shown_where_it_differs_by_over_5_percent(tmp_path, steady, is_shown):
    output = printed(results(tmp_path, with_steady([point(throughput=182)], [steady])))
    assert (f"182 → {steady}" in output) == ("In steady state it is" in output) == is_shown


def test_an_invalid_repeat_does_not_lower_a_capacity(tmp_path):
    points = repeats("a", [250] * 3, at(4), entry=SLO) + repeats("a", [1000] * 2, at(16), entry=SLO)
    points.append(point("a", 3, at(16), findings=["busy_gpu"], entry=SLO))
    points += repeats("a", [1100] * 3, at(64), ttft=500, entry=SLO)
    (row,) = capacity_table(Study(results(tmp_path, points)), 9).rows
    assert "16 streams, on 2 of 3 repeats" in row
    assert row[-1] == "1.00 (2 of 3)"  # 3.6 for 3.6 million tokens an hour


def test_the_metrics_for_dvc_say_why_an_invalid_variant_has_no_figures(tmp_path):
    points = [
        point("a"),
        point("b", 1, findings=["busy_gpu"]),
        point("b", 2, findings=["busy_gpu"]),
    ]
    tree = json.loads(exports.metrics_json(Study(results(tmp_path, points))))
    assert tree["b"] == {"all": {"withheld": {"all": "busy_gpu, in 2 of 2 repeats"}}}
    assert tree["a"]["all"]["output_tokens_per_s"] == 1000


def test_a_capacity_over_repeats_is_the_lowest_that_held(tmp_path):
    made = searched(tmp_path, {"a": [2, 60, 3]}, compare={"metric": "capacity"})
    assert "2 (up to 60)" in printed(made) and "21.67" not in printed(made)
    figures = json.loads(exports.metrics_json(Study(made)))["a"]["all"]
    assert (figures["capacity"], figures["capacity_highest"]) == (2, 60)
    assert figures["output_tokens_per_s"] == 200
    assert Study(searched(tmp_path, {"a": [8, None]})).capacities[0].load == 0


def test_a_load_above_a_miss_is_no_capacity(tmp_path):
    ttfts = {4: 50, 8: 500, 16: 500, 32: 50}
    made = results(tmp_path, [point(labels=at(n), ttft=ms, entry=SLO) for n, ms in ttfts.items()])
    assert "within the SLO is concurrency 4." in printed(made)
    assert "is not monotone: it misses the SLO at concurrency 8, yet meets it at 32" in printed(
        made
    )


def test_a_floor_on_throughput_is_rightly_missed_at_low_load(tmp_path):
    slo = {"slo": Slo(output_tokens_per_s=500)}
    points = [point(labels=at(n), throughput=n * 100, entry=slo) for n in (1, 8, 16)]
    (capacity,) = Study(results(tmp_path, points)).capacities
    assert (capacity.load, capacity.not_monotone) == (16, None)


def test_an_unknown_load_is_neither_within_nor_outside_the_slo(tmp_path):
    def load(n, *findings):
        return point(labels=at(n), findings=findings, entry=SLO)

    output = printed(results(tmp_path, [load(4), load(8, "buffered")]))
    assert "is concurrency ≥4." in output and "8 meets the SLO is unknown" in output
    output = printed(results(tmp_path, [load(4, "buffered"), load(8, "buffered")]))
    assert "within the SLO is unknown" in output and "No load tried" not in output


@pytest.mark.parametrize("best", [None, 16])
def test_an_unsettled_search_decides_nothing_and_says_why(tmp_path, best):
    made = searched(tmp_path, {"a": [16, 16], "b": [best, best]}, gate={})
    for search in made.searches[2:]:
        search.record.unsettled = "Set load.duration_s to 40."
    assert Study(made).comparisons[0].verdict is None and failed_gates(made)
    assert "load.duration_s to 40" in printed(made)
    assert f"{'≥16' if best else 'unknown'} for b" in printed(made)
    assert "load.duration_s to 40" in _experiment(None, made, {})["points"][-1]["why"]


def test_a_curve_that_still_climbs_has_no_knee():
    assert knee_of([(4, 300), (16, 900), (32, 1200)]) is None
    assert knee_of([(4, 300), (16, 900), (32, 930)]) == 16


def test_a_withheld_figure_is_withheld_everywhere_with_its_reason(tmp_path):
    points = [point("a", n, ttft=777, findings=["buffered"]) for n in (1, 2)]
    points += [point("b", 1, ttft=50), point("b", 2, ttft=777, findings=["buffered"])]
    made = results(tmp_path, points)
    for entry in points:
        write_requests(made.folder.run(entry.name), [(entry.record.metrics.ttft_ms.p50 or 777, 1)])
    study, output = Study(made), printed(made)
    assert "50.0 (1 of 2)" in output and "withheld" in output and "About buffered." in output
    row = next(csv.DictReader(io.StringIO(exports.results_csv(study))))
    assert list(row)[-1] == "withheld" and "ttft_ms" in row["withheld"].split()
    assert (row["ttft_ms.p50"], row["cause"]) == ("", "buffered: About buffered.")
    assert row["output_tokens_per_s"] == "1000.0"
    tree = json.loads(exports.metrics_json(study))
    assert "ttft_ms.p50" not in tree["a"]["all"]
    assert tree["b"]["all"]["withheld"]["ttft_ms.p50"] == "buffered, in 1 of 2 repeats"
    assert "ttft_ms.p50: buffered" in exports.curves_csv(study)
    status = _experiment(None, made, {})["points"][0]
    assert status["withheld"]["tpot_ms"] == "buffered" and "About buffered." in status["why"]
    section = _Selection(study).distributions()
    assert "withheld (buffered)" in section.notes[-1]
    assert section.charts[0].svg.count('class="mark-line role-mark') == 1


def test_a_gate_on_one_variant_fails_when_its_metric_is_withheld(tmp_path):
    made = results(tmp_path, [point(findings=["miscounted"])], gate={})
    assert "withheld in 1 of the 1 results (miscounted)" in failed_gates(made)[0]


def test_a_percentile_in_an_slo_says_when_it_rests_on_too_few_requests(tmp_path):
    def warnings(statistic):
        made = results(tmp_path, [point(entry={"slo": Slo(ttft_ms={statistic: 500})})])
        return answer_of(Study(made)).warnings

    assert "TTFT p99 rests on too few requests in 1 point: as few as 80" in warnings("p99")[0]
    assert warnings("p95") == []


def test_an_accuracy_gate_fails_on_a_task_that_a_variant_lacks(tmp_path):
    scores = [accuracy("a", gsm8k=0.8, mmlu=0.7), accuracy("b", gsm8k=0.8)]
    gate = {"fail_on": [], "accuracy": {"max_drop": 0.1}}
    made = results(tmp_path, [], accuracy=scores, gate=gate)
    assert failed_gates(made) == ["b has no score on mmlu, which a has"]


def test_new_results_that_dropped_a_scenario_are_not_the_same(tmp_path):
    old = results(tmp_path / "old", repeats("a", PLAIN, at(1)) + repeats("a", PLAIN, at(8)))
    new = results(tmp_path / "new", repeats("a", PLAIN, at(1)))
    lenient, strict = (changes_between([old], [new], {}, Gate(**gate)) for gate in ({}, STRICT))
    assert json.loads(lenient.as_json())["verdicts"] == {"test/a": None}
    assert strict.failures and not lenient.failures


@pytest.mark.parametrize(("run", "is_old"), [("another", True), ("block", False)])
def test_an_external_servers_old_figure_comes_with_its_date(tmp_path, run, is_old):
    ended = {"ended_at": "2026-03-04T05:06:07+00:00"}
    made = results(tmp_path, [point(server={"engine": "external"}, provenance=ended)])
    console = Console(file=io.StringIO(), width=999)
    print_age(made, run, console)
    output = console.file.getvalue()
    assert ("2026-03-04 05:06 UTC" in output and "--redo all" in output) == is_old


def test_a_classs_steady_figure_stands_in_for_its_missing_whole_one(tmp_path):
    judgement = Judgement(True, [], {"mix.chat.steady.output_tokens_per_s": 440})
    points = [point(entry={"judgement": judgement})]
    made = results(tmp_path, points, compare={"metric": "mix.chat.output_tokens_per_s"})
    assert "is 440" in answer_of(Study(made)).sentence
