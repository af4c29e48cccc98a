"""A metric that is added to the table, and nowhere else, appears everywhere."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import infersweep
from support.project import QUICK

ENTRY = """TABLE = (
    Metric(
        "decode_ms",
        "decoding time",
        "ms",
        "From a reply's first token to its last.",
        higher_is_better=False,
        of_requests=lambda rows: (rows["last_token_s"] - rows["first_token_s"]) * 1e3,
    ),
"""


@pytest.mark.slow
def test_one_entry_reaches_the_csv_the_pages_the_slo_compare_and_the_reference(project, tmp_path):
    package = shutil.copytree(infersweep.__path__[0], tmp_path / "workflow" / "infersweep")
    (package.parent / "rules").symlink_to(Path(infersweep.__path__[0]).parent / "rules")
    shutil.copy(project.root / "Snakefile", tmp_path)
    table = package / "model" / "metrics.py"
    table.write_text(table.read_text().replace("TABLE = (\n", ENTRY, 1))
    project.variables["PYTHONPATH"] = str(package.parent)
    # Three gaps: 60 ms and 180 ms.
    variants = {"quick": {"server.args.tpot-ms": 20}, "slow": {"server.args.tpot-ms": 60}}
    project.write(
        QUICK,
        variants=variants,
        slo={"decode_ms": {"p50": 120}},
        compare={"metric": "decode_ms.p50"},
    )

    project.run("snakemake", "--profile", "local")

    results = project.root / "results" / "exp"
    with (results / "results.csv").open() as file:
        rows = {row["variant"]: row for row in csv.DictReader(file)}
    assert float(rows["slow"]["decode_ms.p50"]) == pytest.approx(180, rel=0.2)
    assert [rows[name]["meets_slo"] for name in variants] == ["True", "False"]
    compared = json.loads((results / "comparison.json").read_text())["comparisons"]["slow"]
    assert compared["overall"]["ratio"] == pytest.approx(3, rel=0.3)
    for page in ("report.html", "summary.md", f"{rows['slow']['folder']}/report.md"):
        assert "decoding time" in (results / page).read_text()
    assert "decode_ms" in project.run("infersweep", "schema", "--markdown")
