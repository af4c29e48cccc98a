"""The report as its readers meet it, in Chromium."""

import functools
import http.server
import json
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from infersweep.config.judging import Cost, Slo
from infersweep.model.measurement import Requests
from infersweep.report.render import render, render_together
from support.records import absent, point, results, store, sweep, write_requests

pytestmark = pytest.mark.browser

HOSTILE = '</script><img src="data:," onerror="console.error(1)">'
JUDGED = {"slo": Slo(ttft_ms={"p99": 200}), "cost": Cost(gpu_hour=2.5, currency="EUR")}
PHONE = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=300_000)


@pytest.fixture
def visit(browser):
    """Opens a report. Any error, and any request for more than a file, fails the test."""
    context, complaints, requests = browser.new_context(offline=True), [], []
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    context.close()
    assert complaints == []
    assert all(url.startswith("file:") for url in requests)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Two variants at two lengths, with one point each that failed, is invalid or is buffered."""
    provenance = {"gpus": ["NVIDIA H100"], "ended_at": "2026-03-04T05:06:07+00:00"}
    grid = {"loads": (2, 16, 128), "lengths": (512, 64), "entry": JUDGED, "provenance": provenance}
    points = sweep({"plain": 1, "fast": 1.5}, **grid)
    labels = {"load.input_tokens": 64, "load.concurrency": 999}
    refused = Requests(attempted=80, succeeded=40, failed=40, errors={"http_503": 40})
    points += [
        absent("fast", 1, labels),
        point("fast", 2, labels, 1e6, requests=refused, findings=["errors"], entry=JUDGED),
        point("plain", 1, labels, ttft=4000, findings=["client_saturated"], entry=JUDGED),
        point("plain", 2, labels, findings=["buffered"], entry=JUDGED),
    ]
    made = results(tmp_path_factory.mktemp("results"), points)
    store(made)
    made.folder.launch("launch-1").mkdir(parents=True)
    (made.folder.launch("launch-1") / "server.log").write_text("Application startup complete.")
    first = made.folder.run(points[0].name)
    times = ({"sent_s": n, "first_token_s": n + 0.1, "last_token_s": n + 1} for n in range(40))
    write_requests(first, [each | {"output_tokens": 50} for each in times])
    queue = {"name": "queue_length", "unit": "requests", "t_s": [1, 20], "values": [0, 7]}
    (first / "series.json").write_text(json.dumps([queue]))
    return render(made)


def column(page, title):
    index = page.locator(".explorer th").all_inner_texts().index(title)
    return page.locator(f"tr.point td:nth-child({index + 1})").all_inner_texts()


def linked_files(page):
    addresses = page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
    return [Path(unquote(urlparse(address).path)) for address in addresses]


def subtitles(page):
    return page.locator("figure > svg:visible .role-title-subtitle").all_text_contents()


def test_the_first_screen_stands_alone(visit, report):
    page = visit(report)
    page.set_viewport_size({"width": 1280, "height": 900})
    text = page.locator("header").inner_text()
    for fact in ("64 / 512 in, 100 out", "2026-03-04", "1 × NVIDIA H100", "2.5 EUR", "EUR per 1M"):
        assert fact in text
    assert "highest load within the SLO" in text and "fast broke" in text
    cause = page.locator(".cause", has_text="1 invalid: errors")
    assert "infersweep run test --redo invalid" in cause.inner_text()
    assert cause.bounding_box()["y"] < 900
    cause.get_by_role("button", name="List them").click()
    assert column(page, "status") == ["invalid"]


def test_filters_narrow_the_table(visit, report):
    page = visit(report)
    assert page.locator("output").inner_text() == "1–25 of 40"
    page.get_by_role("button", name="Next").click()
    assert len(column(page, "variant")) == 15
    page.get_by_label("variant", exact=True).select_option("fast")
    page.get_by_label("concurrency", exact=True).select_option("16")
    assert column(page, "variant") == ["fast"] * 6
    page.get_by_label("concurrency", exact=True).select_option(index=0)
    page.get_by_label("variant", exact=True).select_option(index=0)
    found = {
        "503": ["999"],
        "client_saturated": ["999"],
        "fast server died": ["999"],
        "concurrency=16": ["16"] * 12,
        "load.concurrency=2 plain": ["2"] * 6,
        "16": ["16"] * 12,
        "000": [],  # in every id
    }
    for words, loads in found.items():
        page.get_by_label("Filter the points").fill(words)
        assert column(page, "concurrency") == loads, words


def test_sorting_is_by_value_and_leaves_gaps_last(visit, report):
    page = visit(report)
    page.set_viewport_size({"width": 1920, "height": 1080})
    page.get_by_label("variant", exact=True).select_option("fast")
    title = "cost/1M output (EUR)"
    for descending in (False, True):
        page.get_by_role("button", name=title).click()
        *shown, failed, invalid = column(page, title)
        values = list(map(float, shown))
        assert (values, failed, invalid) == (sorted(values, reverse=descending), "N/A", "withheld")
    assert page.locator(".explorer .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_slo_is_drawn_and_each_point_meets_it_misses_it_or_is_unknown(visit, report):
    page = visit(report)
    chart = page.locator("figure:visible", has_text="Time to the first token")
    assert chart.locator("text", has_text="SLO").count() == 1
    # Only at 128 streams is p99, which is twice (20 + 64/20) x (1 + 128/16) ms / speed, above 200.
    assert chart.locator(".mark-symbol path[stroke='#c0262d']").count() == 2
    for words, outcome in (("concurrency=2", "meets"), ("128", "misses"), ("buffered", "unknown")):
        page.get_by_label("Filter the points").fill(words)
        assert set(column(page, "SLO")) == {outcome}


def test_one_choice_holds_for_the_page_and_is_kept_in_the_address(visit, report):
    page = visit(report)
    menu = page.locator(".choice select")
    assert menu.input_value() == "input_tokens=64"  # the better of the two, though swept last
    menu.select_option("input_tokens=512")
    assert subtitles(page) and not any("input_tokens=64" in each for each in subtitles(page))
    frontier = page.locator("figure > svg:visible").first
    frontier.locator(".role-mark > [aria-label]").first.hover(force=True)
    assert page.locator("#tip").inner_text().startswith("plain, input_tokens=512, concurrency=2: ")
    frontier.locator(".role-legend-label text").first.click()
    page.get_by_label("Filter the points").fill("plain 512")
    page.locator("tr.point").first.click()
    page.get_by_role("link", name="page", exact=True).click()
    page.go_back()
    assert menu.input_value() == "input_tokens=512" and len(column(page, "variant")) == 9
    throughput = page.locator("figure:visible", has_text="Output throughput").first
    assert throughput.locator(".dimmed[aria-label^=fast]").count() == 3
    assert throughput.locator(".dimmed[aria-label^=plain]").count() == 0
    page.go_back()
    page.go_back()
    assert menu.input_value() == "input_tokens=64" and page.locator(".dimmed").count() == 0
    assert page.get_by_label("Filter the points").input_value() == ""


def test_a_point_has_a_page_with_charts_over_time_and_links_both_ways(visit, report):
    page = visit(report)
    page.locator("tr.point").first.click()
    assert "vllm serve m" in page.locator("tr.details").inner_text()
    assert "server.log" in {file.name for file in linked_files(page)}
    assert all(file.is_file() for file in linked_files(page))
    page.get_by_role("link", name="page", exact=True).click()
    titles = page.locator(".plots figcaption b").all_inner_texts()
    assert {"Output throughput (tokens/s)", "Queue length (requests)"} <= set(titles)
    page.locator(".plots svg").first.hover()
    assert "mean 100" in page.locator("figcaption", has_text="TTFT").inner_text()
    for expected in ("vllm serve m", "Application startup complete.", "engine_version: 1.0"):
        assert expected in page.locator("main").inner_text()
    assert all(file.is_file() for file in linked_files(page))
    page.get_by_role("link", name="← test").click()
    page.locator(".cause.failed a").click()
    assert "CUDA out of memory" in page.locator("pre").first.inner_text()


def test_the_report_alone_has_no_dead_link(visit, report, tmp_path):
    page = visit(Path(shutil.copy(report, tmp_path)))
    page.locator("tr.point").first.click()
    assert linked_files(page) == []
    assert "vllm serve m" in page.locator("tr.details").inner_text()


def test_links_work_over_http(browser, report):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=report.parent)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        browser.new_page() as page,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/report.html")
            page.locator(".cause.failed a[href]").click()
            assert page.get_by_role("link", name="← test").inner_text() == "← test"
        finally:
            server.shutdown()


def test_a_phone_can_read_it_in_the_dark(visit, report):
    page = visit(report)
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    sizes = page.locator("figure > svg:visible text").evaluate_all(
        "all => all.map(text => parseFloat(getComputedStyle(text).fontSize)"
        " * text.ownerSVGElement.getScreenCTM().a)"
    )
    assert min(sizes) >= 9
    for cause in page.locator(".cause").all():
        assert cause.evaluate("box => box.getBoundingClientRect().right") <= 390

    def brightness(element, colour):
        channels = element.evaluate(f"node => getComputedStyle(node).{colour}.match(/\\d+/g)")
        return sum(map(int, channels)) / 3

    assert brightness(page.locator("body"), "backgroundColor") < 50
    assert brightness(page.locator(".role-title-text text").first, "fill") > 200


def test_users_text_stays_text_in_a_page_of_several_experiments(visit, tmp_path):
    points = [point(HOSTILE, 1, {HOSTILE: HOSTILE}), absent("b", error=HOSTILE)]
    many = [results(tmp_path, points, name=name, description=HOSTILE) for name in ("x", "y")]
    page = visit(render_together(many, tmp_path / "all.html"))
    page.locator("tr.point").last.click()
    assert HOSTILE in page.locator("tr.details").inner_text()
    assert page.locator("img").count() == 0
    for each in (tmp_path / "x/pages").glob("*.html"):
        assert HOSTILE in visit(each).locator("main").inner_text()
        assert page.locator("img").count() == 0


def test_twelve_swept_servers_keep_their_own_colours_and_the_best_comes_first(visit, tmp_path):
    points = [
        point(
            labels={"server.seqs": seqs, "load.concurrency": load},
            throughput=seqs * load,
            tpot=load,
        )
        for seqs in range(1, 13)
        for load in (1, 8)
    ]
    page = visit(render(results(tmp_path, points)))
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    frontier = page.locator("figure > svg:visible").first
    symbols = frontier.locator(".role-legend-symbol path")
    assert len(set(symbols.evaluate_all("all => all.map(s => s.getAttribute('fill'))"))) == 12
    assert frontier.locator(".role-legend-label").first.text_content() == "seqs=12"
    assert page.locator(".choice select").input_value() == "seqs=12"
