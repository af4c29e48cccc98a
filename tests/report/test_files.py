import csv
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from infersweep.config.judging import Cost, Slo
from infersweep.errors import UsageError
from infersweep.model.measurement import Metrics, Requests
from infersweep.model.observations import Observations
from infersweep.model.records import Imported
from infersweep.report.console import print_results
from infersweep.report.render import render, render_together
from support.records import (
    absent,
    accuracy,
    judged,
    point,
    repeats,
    results,
    searched,
    sweep,
    write_requests,
)

HOSTILE = "=1+1 | <img src=x> [red]*a*[/x] `b` &amp; </script>"
OFFLINE = {"ttft": None, "tpot": None, "load": {"client": "offline"}}


def read(made, name):
    return (made.folder.path / name).read_text()


def rows(made, name="results.csv"):
    return list(csv.DictReader(io.StringIO(read(made, name))))


def printed(made):
    console = Console(file=io.StringIO(), width=40)
    print_results(made, console)
    return console.file.getvalue()


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def full(folder):
    slo = {"slo": Slo(ttft_ms={"p99": 100})}
    points = sweep({"a": 1, "b": 1.2}, loads=(1, 16, 256), lengths=(64, 128), count=2, entry=slo)
    return results(folder, [*points, absent("b", 1, {"load.concurrency": 999})], gate={})


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    made = full(tmp_path_factory.mktemp("results"))
    write_requests(made.folder.run(made.points[0].name), [(50, 10), (150, 10)])
    made = replace(made, points=tuple(judged(entry, made.folder) for entry in made.points))
    render(made)
    return made


def test_the_answer_comes_first(rendered):
    assert "<h1>b is better than a: output throughput +" in read(rendered, "report.html")
    assert read(rendered, "comparison.md").splitlines()[2].startswith("**b is better than a")
    assert json.loads(read(rendered, "comparison.json"))["verdicts"] == {"b": "better"}
    assert "24 passed, 0 invalid, 1 failed, 0 skipped, 0 missing" in read(rendered, "summary.md")


def test_the_answer_says_who_leads_at_which_load_and_at_what_price(tmp_path):
    speeds = {1: (100, 130), 8: (700, 900), 64: (1000, 800), 256: (1010, 1010)}
    points = [
        each
        for load, pair in speeds.items()
        for variant, speed, ttft in zip("ab", pair, (50, 80), strict=True)
        for each in repeats(variant, [speed] * 2, {"load.concurrency": load}, ttft=ttft)
    ]
    output = printed(results(tmp_path, points))
    assert "b leads at concurrency 1 to 8. a leads at concurrency 64." in output
    assert "Throughput flattens after concurrency 8 (b) and 64 (a)." in output
    assert "b has a worse TTFT p50 in 4" in output


def test_a_verdict_that_lacks_pairs_says_so_in_its_sentence(tmp_path):
    points = repeats("a", [100] * 3) + repeats("b", [120] * 2) + [absent("b", 3)]
    assert "b is better than a, with pairs left out:" in printed(results(tmp_path, points))


@pytest.mark.parametrize(
    ("load", "metric", "warned"),
    [
        ({"rate": 5}, "output_tokens_per_s", True),
        ({"rate": 5}, "tpot_ms.p50", False),
        ({}, "output_tokens_per_s", False),
    ],
)
def test_equal_throughput_under_a_rate_is_not_left_to_pass_for_equal_speed(
    tmp_path, load, metric, warned
):
    points = repeats("a", [100] * 3, load=load) + repeats("b", [100] * 3, load=load)
    output = printed(results(tmp_path, points, compare={"metric": metric}))
    assert ("throughput follows the load" in output) == warned


def test_a_gate_that_one_repeat_cannot_trip_says_so(tmp_path):
    points = [point("a"), point("b", throughput=500)]
    assert "the gate can't fail" in printed(results(tmp_path, points, gate={}))
    assert "the gate can't fail" not in printed(results(tmp_path, points))


def test_a_search_coarser_than_the_threshold_says_so(tmp_path):
    answers = {"a": [16, 16], "b": [16, 16]}
    assert "only to within 5%" in printed(searched(tmp_path, answers))
    assert "only to within" not in printed(searched(tmp_path, answers, compare={"threshold": 0.05}))


def test_the_csv_tells_missing_from_zero(rendered):
    first, second, *_, failed = rows(rendered)
    assert (first["load.concurrency"], first["attempted"], first["failed"]) == ("1", "80", "0")
    assert (first["slo_attainment"], second["slo_attainment"]) == ("0.5", "")
    assert (failed["status"], failed["output_tokens_per_s"]) == ("failed", "")
    assert failed["cause"] == "The server died."


def test_every_kind_of_chart_is_an_svg_with_units(rendered):
    charts = sorted((rendered.folder.path / "charts").iterdir())
    kinds = {chart.name.partition("-")[0] for chart in charts}
    assert kinds == {"frontier", "load", "change", "heat", "latency"}
    for chart in charts:
        assert f"](charts/{chart.name})" in read(rendered, "comparison.md")
        for group in ElementTree.parse(chart).iterfind(".//*[@class='mark-text role-axis-title']"):
            title = "".join(group.itertext())
            assert "(" in title, f"{chart.name}: {title} has no unit"


def test_the_same_results_give_the_same_bytes_anywhere(rendered, tmp_path):
    moved = replace(rendered, folder=replace(rendered.folder, path=tmp_path / "test"))
    write_requests(moved.folder.run(moved.points[0].name), [(50, 10), (150, 10)])
    render(moved)
    assert contents(moved.folder.path) == contents(rendered.folder.path)


def test_only_what_changed_is_written_and_old_charts_go(tmp_path):
    made = results(tmp_path, [point("a", **OFFLINE), point("b", **OFFLINE)])
    render(made)
    page = made.folder.run(made.points[0].name) / "report.md"
    before = page.stat().st_ino
    render(results(tmp_path, made.points[:1]))
    assert page.stat().st_ino == before
    assert not list(made.folder.path.glob("charts/change-*"))


def test_dvc_files_are_keyed_by_variant_and_scenario(tmp_path):
    labels = {"load.input_tokens": 64, "load.concurrency": 4}
    made = results(tmp_path, repeats("a", [100, 200], labels, simulated=True, **OFFLINE))
    render(made)
    figures = json.loads(read(made, "metrics.json"))["a"]["load.concurrency=4,load.input_tokens=64"]
    assert figures == {
        "origin": "simulated",
        "output_tokens_per_s": 150,
        "output_tokens_per_s_per_gpu": 150,
    }
    (row,) = rows(made, "curves.csv")
    assert (row["series"], row["output_tokens_per_s"], row["ttft_ms_p50"]) == ("a", "150.0", "")


@pytest.mark.parametrize(
    ("word", "fields"),
    [
        ("simulated", {"simulated": True}),
        ("imported", {"imported": Imported(tool="aiperf", file="f.json", sha256="0")}),
    ],
)
def test_numbers_that_were_not_measured_here_say_so_everywhere(tmp_path, word, fields):
    made = results(tmp_path, [point(**fields, **OFFLINE)])
    render(made)
    for path, content in contents(made.folder.path).items():
        if path.suffix in (".js", ".css"):
            continue
        wanted = f'"{word}": true' if path.name == "comparison.json" else word
        assert wanted in content.decode().lower(), path
    assert rows(made)[0]["origin"] == word
    assert word in printed(made).lower()


def test_users_text_stays_text(tmp_path):
    points = [point(HOSTILE, 1, {"x": HOSTILE}, **OFFLINE), absent("b", error=f"{HOSTILE}\x1b[2J")]
    made = results(tmp_path, points, description=f"# {HOSTILE}")
    render(made)
    assert "<img" not in read(made, "report.html")
    assert rows(made)[0]["variant"] == rows(made)[0]["x"] == f"'{HOSTILE}"
    assert HOSTILE in printed(made)
    assert "\x1b" not in printed(made)
    markdown = MarkdownIt("commonmark").enable("table")
    for name in ("summary.md", "comparison.md", f"runs/{points[0].name}/report.md"):
        page = markdown.render(read(made, name))
        assert "=1+1 | &lt;img src=x&gt; [red]*a*[/x] `b` &amp;amp;" in page
        assert page.count("<h1>") == 1
        assert "<img src=x" not in page
    for chart in made.folder.path.glob("charts/*"):
        assert HOSTILE[:20] in "".join(ElementTree.parse(chart).getroot().itertext())


def test_an_offline_run_ends_with_model_by_variant(tmp_path):
    points = [
        point("triton", 1, {"model": "llama"}, 1234, **OFFLINE),
        point("rocm", 1, {"model": "llama"}, 1500, **OFFLINE),
        point("triton", 1, {"model": "gemma"}, 800, **OFFLINE),
        absent("rocm", 1, {"model": "gemma"}),
    ]
    made = results(tmp_path, points)
    render(made)
    assert "| llama | 1,234 | 1,500 |\n| gemma | 800 | N/A |" in read(made, "summary.md")
    assert ["gemma", "800", "N/A"] in [line.split() for line in printed(made).splitlines()]


def test_a_narrow_console_cuts_no_number_short(tmp_path):
    output = printed(results(tmp_path, [point(throughput=123456, ttft=98765)]))
    assert "123,456" in output
    assert "197,530" in output


def test_an_ascii_terminal_gets_ascii(tmp_path):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_results(searched(tmp_path, {"é": [64, 32]}), Console(file=stream))
    assert b">=64, 32" in stream.buffer.getvalue()


def test_a_points_page_shows_what_was_observed(tmp_path):
    observed = Observations(
        headline={"energy_j": 4000, "speculation_acceptance_rate": 0.625},
        details={"stages": {"tokenize": {"p99_ms": 7.5}}},
        files={"flame graph": "flame graph.svg"},
        not_captured={"gpu": "nvidia-smi is missing"},
    )
    stale = {"stale": "the engine was 1.0, and is 2.0 here"}
    measured = point(observed=observed, findings=["observation"], entry=stale, **OFFLINE)
    made = results(tmp_path, [measured], accuracy=[accuracy("default", gsm8k=0.5)])
    folder = made.folder.run(measured.name)
    folder.mkdir(parents=True)
    series = {"name": "queue", "source": "decode-0", "unit": "requests", "values": [0, 7, None, 2]}
    (folder / "series.json").write_text(json.dumps([series]))
    made.folder.launch("launch-1").mkdir(parents=True)
    (made.folder.launch("launch-1") / "server.log").touch()
    render(made)
    page = (folder / "report.md").read_text()
    for expected in (
        "About observation.",
        "| queue (requests) | decode-0 | ▁█▃ | 0 | 3.00 | 7.00 |",
        "| Energy (J/output token) | 0.500 |",
        "62.5%",
        "| tokenize | 7.50 |",
        "- gpu: nvidia-smi is missing",
        "env A=1 vllm serve m",
        "(flame%20graph.svg)",
        "(../../launches/launch-1/server.log)",
    ):
        assert expected in page
    for text in (page, read(made, "report.html"), read(made, "summary.md"), printed(made)):
        assert stale["stale"] in text
    assert "| gsm8k | 0.5000 |" in read(made, "summary.md")


@pytest.mark.parametrize(
    ("points", "answer"),
    [
        ([], "Nothing has been measured yet."),
        ([absent(status="missing")], "Nothing has been measured yet."),
        ([absent("a"), absent("b", status="skipped")], "No point has a result."),
        ([point(findings=["errors"])], "Every measured point is invalid"),
        ([point(metrics=Metrics(), requests=Requests())], "No point has a value"),
        ([point(ttft=None, tpot=None)], "The output throughput is 1,000 tokens/s."),
        ([point("a", 1, {"x": 1}), point("b", 1, {"y": "z"}, 2000)], "2,000 tokens/s with b"),
    ],
)
def test_a_report_is_written_from_whatever_exists(tmp_path, points, answer):
    made = results(tmp_path, points)
    assert answer in render(made).read_text()
    assert answer in printed(made)


def test_damaged_samples_and_series_lose_no_report(tmp_path):
    made = results(tmp_path, [point(entry={"slo": Slo(ttft_ms={"p50": 60})})])
    folder = made.folder.run(made.points[0].name)
    folder.mkdir(parents=True)
    for name in ("samples.parquet", "series.json"):
        (folder / name).write_text("[{")
    render(made)
    assert "series.json: the file can't be read" in (folder / "report.md").read_text()
    assert rows(made)[0]["slo_attainment"] == ""


def test_a_search_reports_the_load_that_it_found(tmp_path):
    made = searched(tmp_path, {"a": [16, 16], "b": [64, 32]})
    render(made)
    assert "concurrency 16 for a; 32 (up to 64) for b" in read(made, "report.html")
    assert "≥64, 32" in printed(made)


def test_without_gpus_the_frontier_is_per_server(tmp_path):
    points = sweep({"a": 1}, loads=(1, 8), count=1, provenance={"gpu_count": None})
    made = results(tmp_path, points)
    assert "Output per server (tokens/s)" in render(made).read_text()
    assert rows(made)[0]["output_tokens_per_s_per_gpu"] == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_template_overrides_ours_by_name(tmp_path, encoding):
    (tmp_path / "summary.md.j2").write_text("Résumé of {{ name }}\r\n", encoding)
    page = '{% extends "default/report.html.j2" %}{% block footer %}Our lab{% endblock %}'
    (tmp_path / "report.html.j2").write_text(page, encoding)
    made = results(tmp_path, [])
    assert "Our lab" in render(made, tmp_path).read_text()
    assert read(made, "summary.md") == "Résumé of test\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("summary.md", "", "overrides no template"),
        ("summary.md.j2", "\n{% if %}", "summary.md.j2, line 2"),
        ("summary.md.j2", "{{ nmae }}", "'nmae' is undefined"),
    ],
)
def test_a_bad_template_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        render(results(tmp_path, []), tmp_path)


def test_several_experiments_share_one_page(tmp_path):
    many = [results(tmp_path, [absent()], name=name) for name in ("one", "two é")]
    page = render_together(many, tmp_path / "report.html").read_text()
    assert 'href="one/results.csv"' in page
    assert 'href="two%20%C3%A9/results.csv"' in page


def test_a_points_page_follows_a_change_of_currency(tmp_path):
    measured = point()
    write_requests(tmp_path / "test" / "runs" / measured.name, [(50, 10)])
    for currency in ("EUR", "CHF"):
        entry = replace(measured, cost=Cost(gpu_hour=2, currency=currency))
        render(made := results(tmp_path, [entry]))
        assert currency in read(made, f"pages/{entry.name}.html")
