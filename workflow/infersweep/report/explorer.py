"""The data behind report.html's table of points, which the browser sorts, filters and pages."""

from functools import lru_cache
from typing import Any

from infersweep.analysis.grid import Point, short_label
from infersweep.analysis.study import Study
from infersweep.errors import printable
from infersweep.model.metrics import METRICS
from infersweep.model.withholding import withheld_words
from infersweep.report.links import Links, page_link
from infersweep.report.point_page import command_line, provenance_lines, settings_lines
from infersweep.report.point_tables import cause_of, shown_metrics, slo_word, status_of


def explorer_data(study: Study, links: Links) -> dict[str, Any]:
    """Points share most of their details, so each line of text is stored once, and numbered."""
    metrics, lines = shown_metrics(study), dict[str, int]()
    place = ["variant", *map(short_label, study.axes), "repeat", "status"]
    has_slo, has_origins = any(p.has_slo for p in study.points), len(study.origins) > 1
    place += ["SLO"] * has_slo + ["origin"] * has_origins

    @lru_cache(maxsize=256)
    def numbered(text: str) -> list[int]:
        return [lines.setdefault(line, len(lines)) for line in printable(text).splitlines()]

    def row(point: Point) -> dict[str, Any]:
        entry, labels = point.entry, dict(point.scenario)
        cells = [entry.variant, *map(labels.get, study.axes), entry.repeat, status_of(entry)]
        cells += [slo_word(point)] * has_slo
        cells += [entry.record.origin if entry.record else None] * has_origins
        values = [point.values.get(name) for name in metrics]
        files = {"page": link} if (link := page_link(entry)) else {}
        paths = [f"{label}\t{path}" for label, path in (files | links.of(entry)).items()]
        gone = [at for at, name in enumerate(metrics, len(place)) if name in point.withheld]
        return {
            **({"withheld": gone} if gone else {}),
            **({"about": numbered(about)} if (about := _about(point)) else {}),
            "name": entry.name,
            "cells": [*cells, *(v and float(f"{v:.5g}") for v in values)],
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
    slo = status + 1 if has_slo else None
    return {"columns": columns, "status": status, "slo": slo, "rows": rows, "lines": list(lines)}


def _about(point: Point) -> str:
    """The words by which the filter finds it, beside its labels."""
    entry = point.entry
    if failure := entry.failure:
        return "\n".join([failure.kind, failure.cause or "", failure.error])
    if not (record := entry.record):
        return ""
    words = [*(finding.code for finding in record.validity.findings), *record.requests.errors]
    return "\n".join([*words, *["withheld"] * bool(point.withheld), cause_of(entry)]).strip()


def _details(point: Point) -> list[tuple[str, str]]:
    entry = point.entry
    if not (record := entry.record or entry.failure):
        return [("Cause", "It has not been measured.")]
    findings = entry.record.validity.findings if entry.record else []
    return [
        ("Cause", cause_of(entry)),
        ("Withheld", withheld_words(findings) if point.valid else ""),
        ("Advice", "\n".join(f"{f.code}: {f.message}" for f in findings if not f.spoils)),
        ("End of the log", (entry.failure and not entry.record and entry.failure.log_tail) or ""),
        ("SLO missed, or unknown", "\n".join(point.slo.problems) if point.slo else ""),
        *((f"Command: {c.name}", command_line(c)) for c in record.provenance.commands),
        ("Provenance", provenance_lines(record)),
        ("Settings, without defaults", settings_lines(record)),
    ]
