"""Each point's own page, and the parts of the report that need no browser."""

import json
import re

import pytest

from infersweep.analysis.history import Trend
from infersweep.analysis.study import Study
from infersweep.config.judging import Slo
from infersweep.model.findings import Problem
from infersweep.model.records import FailureRecord
from infersweep.model.withholding import in_brief
from infersweep.pipeline.progress import outcome_text
from infersweep.report.answer import answer_of
from infersweep.report.causes import cause_groups
from infersweep.report.charts.history import history_section
from infersweep.report.charts.selection import _Selection
from infersweep.report.charts.tuning import tuning_section
from infersweep.report.facts import facts_of
from infersweep.report.links import Links
from infersweep.report.point_files import write_point_pages
from infersweep.report.templating import Templates
from infersweep.store.folder import ExperimentFolder, write_record
from infersweep.store.gather import gather, gather_folder
from infersweep.store.listing import LISTING_FILE, Listed, Listing
from infersweep.store.tuning import Milestone, TuningSummary, Winner
from support.experiments import experiment
from support.nights import store_night
from support.records import absent, point, point_record, repeats, results, write_requests


def write_pages(made):
    write_point_pages(Study(made), Templates(), Links(made.folder))
    return [made.folder.path / f"pages/{entry.name}.html" for entry in made.points]


def plots(page):
    data = json.loads(re.search('application/json">(.*?)</script>', page.read_text())[1])
    return {plot["title"].partition(" (")[0]: plot for plot in data["plots"]}


def one_stream(folder):
    """50 tokens in each second, the first after 100 ms."""
    times = ({"sent_s": n, "first_token_s": n + 0.1, "last_token_s": n + 1} for n in range(48))
    write_requests(folder, [each | {"output_tokens": 50} for each in times])


def test_a_page_plots_what_the_requests_did(tmp_path):
    made = results(tmp_path, [point(), point(findings=["buffered"])])
    for entry in made.points:
        one_stream(made.folder.run(entry.name))
    plain, buffered = map(plots, write_pages(made))
    for title, truth in (("Output throughput", 50), ("Requests in flight", 1), ("TTFT", 100)):
        assert plain[title]["lines"][0][2] == pytest.approx([truth] * 12, rel=0.001)
    assert buffered["TTFT"]["withheld"] == "buffered" and "lines" not in buffered["TTFT"]
    assert buffered["Output throughput"]["lines"]


def test_a_page_is_made_again_only_when_its_inputs_change(tmp_path, monkeypatch):
    made = results(tmp_path, [point(), point(), absent()])
    first, second, failed = write_pages(made)
    filled, fill = [], Templates.fill

    def noting(self, name, **context):
        filled.extend([context["entry"].name] * (name == "point.md.j2") if context else [])
        return fill(self, name, **context)

    monkeypatch.setattr(Templates, "fill", noting)
    write_pages(made)
    assert filled == []
    one_stream(made.folder.run(made.points[0].name))
    second.unlink()
    write_pages(results(tmp_path, made.points[:2]))
    assert len(filled) == 2 and plots(first) and second.exists() and not failed.exists()


def test_a_half_failed_sweep_says_so_first_and_gives_each_cause_once(tmp_path):
    points = []
    for load in (1, 2, 4, 8):
        labels = {"load.concurrency": load}
        points += repeats("a", [100, 101], labels)
        points += repeats("b", [150, 151], labels, findings=["errors"] * (load > 2))
        points += [absent("c", n, labels, error=f"Port {load}{n} is closed.") for n in (1, 2)]
    study = Study(results(tmp_path, points))
    assert answer_of(study).sentence.startswith(
        "12 of 24 results are invalid or failed. No verdict"
    )
    assert [(g.count, g.code, g.where, g.command) for g in cause_groups(study)] == [
        (8, "server_died", "c", "infersweep run test"),
        (4, "errors", "b; concurrency=4 and 8", "infersweep run test --redo invalid"),
    ]


def test_an_interval_that_tells_nothing_is_not_printed(tmp_path):
    made = results(tmp_path, repeats("a", [100, 100]) + repeats("b", [40, 90]))
    assert "2 repeats are too few for a useful interval" in answer_of(Study(made)).sentence


def test_a_failed_search_keeps_its_probes_its_slo_and_its_label(tmp_path):
    folder, slo = ExperimentFolder(tmp_path / "test"), Slo(ttft_ms={"p50": 100})
    for name, load in (("own", {"concurrency": 4}), ("other", {"concurrency": 4, "seed": 9})):
        record = point_record(load=load, simulated=True)
        write_record(folder.result(f"{name}-{record.id}"), record)
    search = {"over": "load.concurrency", "min": 1, "max": 64}
    start = point_record(load={"concurrency": 1}, simulated=True)
    fields = {
        key: getattr(start, key)
        for key in ("id", "experiment", "variant", "repeat", "simulated", "settings")
    }
    identity = start.identity | {"search": search, "slo": {}}
    failure = FailureRecord(**fields, identity=identity, kind="server_died", error="It died.")
    write_record(folder.failure(f"search-{start.id}"), failure)
    target = Listed(
        category="searches",
        name=f"search-{start.id}",
        variant="default",
        repeat=1,
        labels={},
        slo=slo,
    )
    listing = Listing(
        options={"search": search}, variants=("default",), baseline="default", targets=[target]
    )
    (folder.path / LISTING_FILE).write_text(listing.model_dump_json())
    study = Study(gather_folder(folder.path))
    assert [(p.scenario, p.slo.met) for p in study.points] == [((("load.concurrency", 4),), True)]
    assert facts_of(study)["SLO"] == "ttft_ms p50 ≤ 100"
    answer = answer_of(study)
    assert "no search finished" in answer.sentence and "Simulated" in answer.origin_notices[0]


def test_the_heat_map_keeps_the_variants_with_the_most_results(tmp_path):
    places = [{"x": x, "y": y} for x in (1, 2) for y in (1, 2)]
    points = [point("lone", 1, places[0], 9000)]
    points += [point(f"v{n}", 1, place, 100 * n) for n in range(1, 5) for place in places]
    section = _Selection(Study(results(tmp_path, points))).heat_map()
    assert [chart.title for chart in section.charts] == ["v4", "v3", "v2", "v1"]


def test_advice_stands_on_the_first_screen(tmp_path):
    made = results(tmp_path, repeats("a", [100, 101], findings=["busy_host"]))
    assert answer_of(Study(made)).warnings == ["busy_host, in 2 points: About busy_host."]


def test_the_history_is_charted_with_its_change_marked(tmp_path):
    for night in range(14):
        planned = experiment(
            {"server": {"engine": "sim", "build": f"b{night}"}}, tmp_path, "nightly"
        )
        speed = (100 if night < 9 else 80) * (1 + night % 2 / 1e4)
        store_night(tmp_path / "results", planned, night, lambda _, speed=speed: speed)
    (chart,) = history_section(Trend(gather(planned, tmp_path / "results")), "USD", "").charts
    assert ">-20.0%</text>" in chart.svg and "b9: 80.0 tokens/s" in chart.svg


def test_a_progress_line_names_what_is_withheld():
    event = {"kind": "measured", "output_tokens_per_s": 82, "findings": ["buffered"]}
    line, _ = outcome_text(event | {"withheld": in_brief([Problem.BUFFERED.found("")])})
    assert line == "82.0 tokens/s; withheld (buffered): ttft_ms, tpot_ms, itl_ms, first_answer_ms"


@pytest.mark.parametrize(
    ("metric", "best", "tip"),
    [("slo_attainment", 0.5, "50.0%"), ("cost_per_million_output_tokens", 2.5, "2.50 EUR")],
)
def test_a_tunings_chart_gives_shares_in_percent_and_costs_in_the_currency(metric, best, tip):
    progress = [Milestone(gpu_hours=1, best=best)]
    winner = Winner.model_construct(scenario={}, progress=progress)
    tuning = TuningSummary.model_construct(metric=metric, winners=[winner])
    (chart,) = tuning_section(tuning, "EUR", "").charts
    assert tip in chart.svg
