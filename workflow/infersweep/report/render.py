"""Writes all the files that people read. The same results always give the same bytes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from infersweep.analysis.gates import failed_gates
from infersweep.analysis.study import Study
from infersweep.disk import write_atomically
from infersweep.report import exports
from infersweep.report.charts.selection import chart_sections
from infersweep.report.explorer import explorer_data
from infersweep.report.links import Links
from infersweep.report.overview import overview
from infersweep.report.point_page import page_context
from infersweep.report.templating import Templates
from infersweep.store.results import Results


def render(results: Results, templates: Path | None = None) -> Path:
    """All the files of one experiment. Returns its report.html."""
    return render_together([results], results.folder.path / "report.html", templates)


def render_together(many: Sequence[Results], out: Path, templates: Path | None = None) -> Path:
    """One page for these experiments at `out`, and their own files, to which it links."""
    out = out if out.suffix in (".html", ".htm") else out / "report.html"
    filler = Templates(templates)
    experiments = []
    for results in many:
        context, own = _write_experiment(results, filler), results.folder.path / "report.html"
        if own != out:
            _write(own, filler.fill("report.html.j2", experiments=[context | {"base": ""}]))
        base = os.path.relpath(results.folder.path, out.parent)
        experiments.append(context | {"base": "" if base == "." else quote(f"{base}/")})
    _write(out, filler.fill("report.html.j2", experiments=experiments))
    return out


def _write_experiment(results: Results, templates: Templates) -> dict[str, Any]:
    """Writes all but the HTML, and returns what that shows."""
    study, folder, links = Study.of(results), results.folder.path, Links(results.folder)
    gate_failures = failed_gates(results) if results.outline.gate else None
    sections = chart_sections(study)
    context = overview(study, gate_failures) | {"sections": sections}
    charts = {chart.file: chart.svg for section in sections for chart in section.charts}
    for outdated in {f"charts/{path.name}" for path in folder.glob("charts/*.svg")} - charts.keys():
        (folder / outdated).unlink(missing_ok=True)
    files = {
        "results.csv": exports.results_csv(study),
        "curves.csv": exports.curves_csv(study),
        "metrics.json": exports.metrics_json(study),
        "comparison.json": exports.comparison_json(study, gate_failures),
        "summary.md": templates.fill("summary.md.j2", **context),
        "comparison.md": templates.fill("comparison.md.j2", **context),
    }
    for name, content in (charts | files).items():
        _write(folder / name, content)
    for point in study.measured:
        page = templates.fill("point.md.j2", **page_context(point, results.name, links))
        _write(results.folder.run(point.entry.name) / "report.md", page)
    return context | {"explorer": explorer_data(study, links)}


def _write(path: Path, text: str) -> None:
    """An unchanged file is left alone, so that DVC need not hash it again."""
    content = text.encode(errors="replace")
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content, durable=False)
