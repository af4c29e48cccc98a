"""Writes all the files that people read."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from infersweep.disk import write_atomically
from infersweep.store.results import Results


def render(results: Results, templates: Path | None = None) -> Path:
    return render_together([results], results.folder.path / "report.html", templates)


def render_together(many: Sequence[Results], out: Path, templates: Path | None = None) -> Path:
    lines = [f"{r.name} {p.name} {p.status}" for r in many for p in r.points]
    write_atomically(out, "<pre>" + escape("\n".join(lines)) + "</pre>", durable=False)
    return out
