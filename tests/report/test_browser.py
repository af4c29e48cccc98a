import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from infersweep.report.render import render, render_together
from support.records import absent, point, results, store, sweep

pytestmark = pytest.mark.browser

HOSTILE = '</script><img src="http://127.0.0.1:9/x" onerror="console.error(1)">'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=300_000)


@pytest.fixture
def visit(browser):
    """Opens a report. Any error, and any request beyond the file itself, fails the test."""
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
    assert len(requests) == 1


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    points = sweep({"plain": 1, "fast": 1.5}, loads=(2, 16, 128), lengths=(64, 512))
    failure = absent("fast", 1, {"load.input_tokens": 64, "load.concurrency": 999})
    made = results(tmp_path_factory.mktemp("results"), [*points, failure])
    store(made)
    made.folder.launch("launch-1").mkdir(parents=True)
    (made.folder.launch("launch-1") / "server.log").touch()
    return render(made)


def column(page, title):
    index = page.locator(".explorer th").all_inner_texts().index(title)
    return page.locator(f"tr.point td:nth-child({index + 1})").all_inner_texts()


def test_filters_narrow_the_table(visit, report):
    page = visit(report)
    assert page.locator("output").inner_text() == "1–25 of 37"
    page.get_by_role("button", name="Next").click()
    assert len(column(page, "variant")) == 12
    page.get_by_label("variant", exact=True).select_option("fast")
    page.get_by_label("concurrency", exact=True).select_option("16")
    assert column(page, "variant") == ["fast"] * 6
    page.get_by_label("concurrency", exact=True).select_option(index=0)
    page.get_by_label("Filter the points").fill("FAILED")
    assert column(page, "concurrency") == ["999"]


def test_sorting_is_by_value_and_leaves_gaps_last(visit, report):
    page = visit(report)
    page.get_by_label("variant", exact=True).select_option("fast")
    for descending in (False, True):
        page.get_by_role("button", name="output tok/s", exact=False).first.click()
        *shown, last = column(page, "output tok/s")
        values = [float(text.replace(",", "")) for text in shown]
        assert (values, last) == (sorted(values, reverse=descending), "N/A")


def test_a_point_leads_to_its_command_log_and_provenance(visit, report):
    page = visit(report)
    page.locator("tr.point").first.click()
    details = page.locator("tr.details")
    assert "vllm serve m" in details.inner_text()
    assert "engine_version: 1.0" in details.inner_text()
    addresses = details.locator("a").evaluate_all("links => links.map(link => link.href)")
    files = [Path(unquote(urlparse(address).path)) for address in addresses]
    assert {"report.md", "server.log"} <= {file.name for file in files}
    assert all(file.is_file() for file in files)


def test_a_reader_picks_the_part_of_the_sweep_and_reads_a_mark(visit, report):
    page = visit(report)
    section = page.locator("section.charted").first
    section.locator("select").select_option(label="input_tokens=512")
    shown = section.locator("figure:visible")
    shown.locator(".role-mark > [aria-label]").first.hover()
    assert page.locator("#tip").inner_text().startswith("plain, input_tokens=512, concurrency=2: ")
    shown.locator(".role-legend-label text").first.hover()
    assert shown.locator(".dimmed[aria-label^=fast]").count() == 3
    assert shown.locator(".dimmed[aria-label^=plain]").count() == 0


def test_users_text_stays_text_in_a_page_of_several_experiments(visit, tmp_path):
    points = [point(HOSTILE, 1, {HOSTILE: HOSTILE}), absent("b", error=HOSTILE)]
    many = [results(tmp_path, points, name=name, description=HOSTILE) for name in ("x", "y")]
    page = visit(render_together(many, tmp_path / "all.html"))
    page.locator("tr.point").last.click()
    assert HOSTILE in page.locator("tr.details").inner_text()
    assert page.locator("img").count() == 0


def test_twelve_variants_fit_a_phone_and_keep_their_own_colours(visit, tmp_path):
    points = sweep({f"variant-{n}": 1 + n / 20 for n in range(12)}, loads=(1, 8), count=2)
    page = visit(render(results(tmp_path, points)))
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    symbols = page.locator("figure").first.locator(".role-legend-symbol path")
    assert len(set(symbols.evaluate_all("all => all.map(s => s.getAttribute('fill'))"))) == 12
