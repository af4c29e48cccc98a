"""The data behind report.html's table of points, which the browser sorts, filters and pages."""

from functools import lru_cache
from typing import Any

from infersweep.analysis.grid import Point, short_label
from infersweep.analysis.metrics import METRICS, origin_of
from infersweep.analysis.study import Study
from infersweep.launch.observation import ADVICE
from infersweep.report.links import Links
from infersweep.report.point_page import command_line, provenance_lines, settings_lines
from infersweep.report.point_tables import cause_of, page_link, shown_metrics, status_of
from infersweep.report.wording import printable


def explorer_data(study: Study, links: Links) -> dict[str, Any]:
    """Points share most of their details, so each line of text is stored once, and numbered."""
    metrics, lines = shown_metrics(study), dict[str, int]()
    place = ["variant", *map(short_label, study.axes), "repeat", "status"]
    place += ["origin"] * (study.origins - {"measured"} != set())

    @lru_cache(maxsize=256)
    def numbered(text: str) -> list[int]:
        return [lines.setdefault(line, len(lines)) for line in printable(text).splitlines()]

    def row(point: Point) -> dict[str, Any]:
        entry, labels = point.entry, dict(point.scenario)
        cells = [entry.variant, *map(labels.get, study.axes), entry.repeat, status_of(entry)]
        cells.append(origin_of(entry.record) if entry.record else None)
        values = [point.values.get(name) for name in metrics]
        files = {"page": page_link(entry)} if entry.record else {}
        paths = [f"{label}\t{path}" for label, path in (files | links.of(entry)).items()]
        return {
            "name": entry.name,
            "cells": [*cells[: len(place)], *(v and float(f"{v:.5g}") for v in values)],
            "links": numbered("\n".join(paths).replace(f"/{entry.name}", "/*")),
            "details": [
                [*numbered(title), *numbered(text)] for title, text in _details(point) if text
            ],
        }

    rows = [row(point) for point in study.points]
    columns = [{"title": title, "kind": "label"} for title in place] + [
        {"title": title, "kind": "share" if METRICS[name].unit == "%" else "number"}
        for name, title in metrics.items()
    ]
    status = 2 + len(study.axes)
    return {"columns": columns, "status": status, "rows": rows, "lines": list(lines)}


def _details(point: Point) -> list[tuple[str, str]]:
    entry = point.entry
    if not (record := entry.record or entry.failure):
        return [("Cause", "It has not been measured.")]
    findings = entry.record.validity.findings if entry.record else []
    return [
        ("Cause", cause_of(entry)),
        ("Advice", "\n".join(f"{f.code}: {f.message}" for f in findings if f.code in ADVICE)),
        ("End of the log", (entry.failure and not entry.record and entry.failure.log_tail) or ""),
        ("SLO not met", "\n".join(point.slo.problems) if point.slo else ""),
        *((f"Command: {c.name}", command_line(c)) for c in record.provenance.commands),
        ("Provenance", provenance_lines(record)),
        ("Settings, without defaults", settings_lines(record)),
    ]
