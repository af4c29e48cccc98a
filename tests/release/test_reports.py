"""Reports of release 1's results, against those that release 1 wrote itself.

The project's templates print `@ VARIABLE = VALUE` where the value must stay, and
`@ VARIABLE ~ VALUE` where its wording may change.
"""

import json
import re
from fnmatch import fnmatch

import pytest

from support.release_1 import EVERY, RELEASE, rows_of, unpacked

REPORTS = (
    *("report.html", "summary.md", "comparison.md", "comparison.json"),
    *("results.csv", "curves.csv", "metrics.json", "runs/*/report.md"),
)
# Columns of results.csv whose cells a later release may leave empty, where a figure misled.
# Patterns. A figure that is shown must be the same, and each column must stay.
MAY_BE_WITHHELD = ("*_ms.p9*", "*_ms.max", "*per_gpu*", "*cost*", "*joule*", "*watt*")
REWORDED = ("findings", "cause")

pytestmark = pytest.mark.slow
each_experiment = pytest.mark.parametrize("name", EVERY)


@pytest.fixture(scope="module")
def then(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("then")).root / "results"


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    project = unpacked(tmp_path_factory.mktemp("now"))
    project.variables["INFERSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for pattern in ("report.html", *(f"*/{name}" for name in (*REPORTS, "charts/*.svg"))):
        for file in (project.root / "results").glob(pattern):
            file.unlink()
    project.run("infersweep", "report", *EVERY, code=3)  # for the gate of `gated`
    return project.root / "results"


def variables(text):
    lines = re.findall(r"^@ (.+?) ([=~])(.*)$", text, re.MULTILINE)
    return {(name, value.strip() if sign == "=" else None) for name, sign, value in lines}


def alike(old, new):
    try:
        return float(new) == pytest.approx(float(old), rel=1e-5)
    except ValueError:
        return new == old


@each_experiment
def test_every_file_is_written_again(then, now, name):
    for pattern in REPORTS:
        old, new = (
            {path.relative_to(root) for path in (root / name).glob(pattern)} for root in (then, now)
        )
        assert old and old <= new, pattern


@each_experiment
def test_templates_are_given_every_variable(then, now, name):
    pages = [*(then / name).rglob("*.md"), then / name / "report.html"]
    for page in pages:
        old, place = variables(page.read_text()), page.relative_to(then)
        assert old, place
        lost = old - variables((now / place).read_text())
        if "**It is invalid**" in page.read_text():  # its figures are now withheld
            lost = {(name, value) for name, value in lost if name != "record.metrics"}
        assert lost == set(), place


def test_the_shared_page_is_given_every_experiment(now):
    shown = variables((now / "report.html").read_text())
    assert {value for name, value in shown if name == "name"} == set(EVERY)


def test_the_template_of_compare_is_given_every_variable(old_project):
    folder = "results/online"
    printed = old_project.run(
        "infersweep", "compare", folder, folder, "--templates", "config/templates"
    )
    old = variables((RELEASE / "changes.txt").read_text())
    assert old and old - variables(printed) == set()


def test_copies_of_release_1s_own_templates_still_render(old_project):
    copied = ("--templates", "config/copied-templates")
    old_project.run("infersweep", "report", *EVERY, *copied, code=3)
    for name in EVERY:
        summary = (old_project.root / "results" / name / "summary.md").read_text()
        assert summary.startswith(f"# {name}\n") and not variables(summary)
    printed = old_project.run("infersweep", "compare", "results/online", "results/online", *copied)
    assert "# The gate passed" in printed


@each_experiment
def test_results_csv_keeps_its_columns_and_values(then, now, name):
    old, new = (
        {row["id"] or row["folder"]: row for row in rows_of(root / name / "results.csv")}
        for root in (then, now)
    )
    assert old and new.keys() == old.keys()
    for key, row in old.items():
        assert row.keys() - new[key].keys() == set()
        assert new[key]["status"] == row["status"]
        if row["status"] != "done":
            continue
        changed = {
            column: (cell, new[key][column])
            for column, cell in row.items()
            if cell and column not in REWORDED and not alike(cell, new[key][column])
            if new[key][column] or not any(fnmatch(column, each) for each in MAY_BE_WITHHELD)
        }
        assert changed == {}, key


@each_experiment
def test_the_other_exports_keep_their_keys_and_verdicts(then, now, name):
    def read(file):
        return ((root / name / file).read_text() for root in (then, now))

    old, new = (set(text.partition("\n")[0].split(",")) for text in read("curves.csv"))
    assert old - new == set()
    old, new = map(json.loads, read("comparison.json"))
    assert old.keys() - new.keys() == set()
    assert new["verdicts"] == old["verdicts"]
    old, new = map(json.loads, read("metrics.json"))
    assert old.keys() - new.keys() == set()
    for variant, scenarios in old.items():
        if isinstance(scenarios, dict):
            assert scenarios.keys() - new[variant].keys() == set()
