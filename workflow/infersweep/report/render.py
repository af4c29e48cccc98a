"""Writes all the files that people read. The same results always give the same bytes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from infersweep.analysis.gates import failed_gates
from infersweep.analysis.study import Study
from infersweep.disk import write_if_changed
from infersweep.report import exports
from infersweep.report.charts.selection import chart_sections
from infersweep.report.explorer import explorer_data
from infersweep.report.links import Links
from infersweep.report.overview import overview
from infersweep.report.point_files import write_point_pages
from infersweep.report.sizing import SIZING_FILE, sizing_json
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
            write_if_changed(
                own,
                filler.fill(
                    "report.html.j2", experiments=[context | {"base": ""}], home=results.name
                ),
            )
        base = os.path.relpath(results.folder.path, out.parent)
        experiments.append(context | {"base": "" if base == "." else quote(f"{base}/")})
    write_if_changed(
        out, filler.fill("report.html.j2", experiments=experiments, home=out.absolute().parent.name)
    )
    return out


def _write_experiment(results: Results, templates: Templates) -> dict[str, Any]:
    """Writes all but the HTML, and returns what that shows."""
    study, folder, links = Study.of(results), results.folder.path, Links(results.folder)
    gate_failures = failed_gates(results) if results.options.gate else None
    views, sections = chart_sections(study)
    context = overview(study, gate_failures) | {"sections": sections, "views": views}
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
    if sizing := sizing_json(study):
        files[SIZING_FILE] = sizing
    else:
        (folder / SIZING_FILE).unlink(missing_ok=True)
    for name, content in (charts | files).items():
        write_if_changed(folder / name, content)
    write_point_pages(study, templates, links)
    return context | {"explorer": explorer_data(study, links)}
